import errno
import itertools
import multiprocessing
import os
import random
import time
from pathlib import Path

import pytest

from benchmark.engine.training import Trainer
from benchmark.runs.results import read_provenance
from tests.support.commands import call, results_of, rows, run
from tests.support.processes import PRELOADED, run_in_child


@pytest.fixture(scope="module")
def start():
    """Children are forked from a process that has done the imports and nothing else."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)

    def started(flags, out, has_flock=True):
        process = context.Process(target=run_in_child, args=(flags, out.absolute(), has_flock))
        process.start()
        return process

    return started


def wait_for(path, process):
    while process.is_alive() and not path.exists():
        time.sleep(0.002)


@pytest.mark.parametrize(
    ("backbone", "kills"), [("siglip", 4), pytest.param("owlvit", 20, marks=pytest.mark.slow)]
)
def test_killed_at_random_moments_a_run_resumes_to_the_same_bits(small, start, backbone, kills):
    flags = small(
        backbone, recipe="paper", epochs=3, **{"dataset.task_names": "vehicle,food,animal"}
    )
    process = start(flags | {"cache": Path("cache").absolute()}, whole := Path("whole"))
    wait_for(whole / "provenance.json", process)
    began = time.perf_counter()
    wait_for(whole / "outcomes/stage-02.npz", process)
    duration, rng, interrupted = time.perf_counter() - began, random.Random(0), 0
    process.join()
    for attempt in range(60):
        folder, own = Path(f"run{attempt}"), flags | {"cache": Path(f"cache{attempt}").absolute()}
        process = start(own, folder)
        wait_for(folder / "provenance.json", process)
        time.sleep(rng.uniform(0, duration))
        process.kill()
        process.join()
        interrupted += not read_provenance(folder).finished
        start(own, folder).join()
        assert results_of(folder) == results_of(whole)
        if interrupted == kills:
            break
    assert interrupted == kills


def test_a_killed_run_leaves_no_lock_where_there_is_no_flock(small, start):
    flags = small("siglip", epochs=20)
    process = start(flags, folder := Path("run"), has_flock=False)
    wait_for(folder / "resume", process)
    process.kill()
    process.join()
    start(flags, folder, has_flock=False).join()
    assert read_provenance(folder).finished


def test_concurrent_runs_share_a_cold_cache(small, start):
    flags = small("siglip", cache=Path("cache").absolute())
    for process in [start(flags, Path(name)) for name in ("a", "b", "c")]:
        process.join()
    assert results_of(Path("a")) == results_of(Path("b")) == results_of(Path("c"))


def test_ctrl_c_keeps_the_finished_epochs(small, monkeypatch):
    flags, run_epoch, epochs = small("siglip", epochs=3), Trainer.run_epoch, []
    whole = results_of(run(flags, "whole"))

    def interrupted_once(self, epoch, advance):
        epochs.append(epoch)
        if len(epochs) == 6:
            raise KeyboardInterrupt
        return run_epoch(self, epoch, advance)

    monkeypatch.setattr(Trainer, "run_epoch", interrupted_once)
    status, _, err = call("run", **flags, out="run")
    assert (status, err.splitlines()[-1]) == (
        130,
        "Interrupted. The same command carries on from here.",
    )
    assert {row["stage"] for row in rows(Path("run/recall.csv"))} == {"0"}
    assert results_of(run(flags)) == whole
    assert epochs == [0, 1, 2, 0, 1, 2, 2]
    assert {r["phase"]: r["items"] for r in rows(Path("run/timing.csv"))}["train"] == "48"


def test_a_disk_that_fills_at_any_write_leaves_a_resumable_folder(small, monkeypatch):
    flags, fsync = small("siglip", epochs=2, **{"dataset.test_cap": 1}), os.fsync
    whole = results_of(run(flags, "whole"))
    for allowed in itertools.count():
        writes = itertools.count()

        def filling(descriptor, writes=writes, allowed=allowed):
            if next(writes) >= allowed:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        with monkeypatch.context() as patched:
            patched.setattr(os, "fsync", filling)
            status, _, err = call("run", **flags, out=f"run{allowed}")
        if status == 0:
            break
        assert status == 2
        assert "No space left on device" in err
        assert results_of(run(flags, f"run{allowed}")) == whole
    assert allowed > 20
