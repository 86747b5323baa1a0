"""Runs a grid's jobs in worker processes, so that one crash costs one run."""

import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import msgspec
import torch

from benchmark import process, progress
from benchmark.errors import BenchmarkError
from benchmark.settings import Settings
from benchmark.sweeps.grid import Job

Outcome = Path | str  # the run's folder, or why it failed


class Attempt:
    def __call__(self, settings: Settings, parent: Path, bars: bool = True) -> Outcome:
        from benchmark.launch import Launch

        process.tune()
        if not bars:
            progress.hide_bars()
        try:
            # A grid is one job that resumes, so an upgrade does not cost it its finished runs.
            return Launch(settings, parent).run().folder
        except (BenchmarkError, OSError) as error:
            return str(error)
        except Exception:
            return traceback.format_exc()

    def checkpoint(self, *arguments: Any) -> Any:
        """submitit calls this on pre-emption. The same call resumes from the run's folder."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def execute(jobs: Sequence[Job], out: Path, slurm: Sequence[str] | None) -> list[Path]:
    """The folders of the runs that finished. `slurm` holds KEY=VALUE parameters of submitit."""
    out = out.absolute()
    outcomes = _locally(jobs, out) if slurm is None else _on_slurm(jobs, out, slurm)
    folders, failures = [], []
    for count, (job, outcome) in enumerate(outcomes, 1):
        if isinstance(outcome, Path):
            folders.append(outcome)
        else:
            failures.append(f"{job.name}: {outcome}")
        progress.note(
            f"[{count}/{len(jobs)}] {'Done' if isinstance(outcome, Path) else 'FAILED'}: {job.name}"
        )
    for failure in failures:
        progress.note(f"error: {failure}")
    progress.note(f"{len(folders)} run(s) finished in {out}; {len(failures)} failed.")
    return folders


def local_devices(requested: str) -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return gpus if requested == "auto" and gpus else [requested]


def _worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def _locally(jobs: Sequence[Job], out: Path) -> Iterator[tuple[Job, Outcome]]:
    workers = {device: _worker() for device in local_devices(jobs[0].settings.device)}
    waiting, idle = list(reversed(jobs)), list(workers)
    running: dict[Future[Outcome], tuple[Job, str]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                job, device = waiting.pop(), idle.pop()
                own = device if job.settings.device == "auto" else job.settings.device
                settings = msgspec.structs.replace(job.settings, device=own)
                running[workers[device].submit(Attempt(), settings, out, len(workers) == 1)] = (
                    job,
                    device,
                )
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, device = running.pop(future)
                idle.append(device)
                try:
                    outcome = future.result()
                except BrokenProcessPool:
                    outcome = "its process was killed, perhaps for want of memory."
                if isinstance(outcome, str):  # A failure can leave the GPU's context unusable.
                    workers[device].shutdown()
                    workers[device] = _worker()
                yield job, outcome
    finally:
        for worker in workers.values():
            worker.shutdown(cancel_futures=True)


def _on_slurm(
    jobs: Sequence[Job], out: Path, assignments: Sequence[str]
) -> Iterator[tuple[Job, Outcome]]:
    try:
        import submitit
    except ImportError as error:
        raise BenchmarkError(
            "--slurm needs submitit: install this package's `slurm` extra."
        ) from error
    pairs = (assignment.partition("=") for assignment in assignments)
    parameters = {key.replace("-", "_"): int(v) if v.isdigit() else v for key, _, v in pairs}
    try:
        executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=20)
        executor.update_parameters(**{"job_name": "lpi-benchmark", "time": 240, **parameters})
        count = len(jobs)
        submitted = executor.map_array(Attempt(), [job.settings for job in jobs], [out] * count)
    except (RuntimeError, ValueError) as error:
        raise BenchmarkError(f"Could not submit to Slurm: {error}") from error
    progress.note(f"Submitted {count} run(s). They carry on if this command is stopped.")
    for job, handle in zip(jobs, submitted, strict=True):
        try:
            yield job, handle.result()
        except RuntimeError as error:
            yield job, str(error)
