"""A worker process for each of this machine's devices, so that one crash costs one run."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import msgspec
lazy import torch

from benchmark.sweeps.attempt import Attempt, Failure, Outcome
from benchmark.sweeps.grid import Job


def local_devices(requested: str) -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return gpus if requested == "auto" and gpus else [requested]


def _end_with_parent() -> None:
    """However the command ends, its workers must not live on and hold a model."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with_parent)


def run_locally(jobs: Sequence[Job], out: Path) -> Iterator[tuple[int, Outcome]]:
    """Each job's index and outcome, as they end."""
    workers = {device: _new_worker() for device in local_devices(jobs[0].settings.device)}
    show_bars = len(workers) == 1
    waiting = deque(range(len(jobs)))
    idle_devices = list(workers)
    running: dict[Future[Outcome], tuple[int, str]] = {}
    try:
        while waiting or running:
            while waiting and idle_devices:
                index = waiting.popleft()
                device = idle_devices.pop()
                settings = jobs[index].settings
                if settings.device == "auto":
                    settings = msgspec.structs.replace(settings, device=device)
                future = workers[device].submit(Attempt(), settings, out, show_bars)
                running[future] = index, device
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, device = running.pop(future)
                idle_devices.append(device)
                try:
                    outcome = future.result()
                except BrokenProcessPool:
                    outcome = Failure(
                        "crashed", "its process was killed, perhaps for want of memory."
                    )
                if isinstance(outcome, Failure):  # It can leave the GPU's context unusable.
                    workers[device].shutdown()
                    workers[device] = _new_worker()
                yield index, outcome
    finally:
        for worker in workers.values():
            worker.shutdown(cancel_futures=True)
