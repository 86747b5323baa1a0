import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import yaml

from benchmark.runs.results import read_provenance
from benchmark.sweeps import local
from benchmark.sweeps.grid import read_sweep
from benchmark.sweeps.paper import paper_jobs
from benchmark.utils.process import usable_cpus
from tests.support.commands import call, refusal


def sweep_file(settings, grid):
    Path("sweep.yaml").write_text(yaml.safe_dump(settings | {"grid": grid}, sort_keys=False))
    return "sweep.yaml"


def test_a_dry_run_lists_each_distinct_run_once():
    grid = [
        {"method": ["zero_shot", "lpi_m"], "seed": [0, 1]},
        {"method": "lpi_m", "options": {"rank": [4, 8]}},
    ]
    status, out, _ = call("sweep", sweep_file({"suite": "tiny"}, grid), "--dry-run")
    assert (status, out.splitlines()) == (
        0,
        [
            "--method zero_shot --seed 0",
            "--method lpi_m --seed 0",
            "--method lpi_m --seed 1",
            "--method lpi_m --options.rank 8",
            "4 runs",
        ],
    )
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"sede": [0]}, "Did you mean 'seed'?"),
        ({"seed": []}, "no value"),
        ({}, "needs a `grid`"),
        ({"seed": list(range(101)), "order": list(range(100))}, "over the limit of 10,000"),
        ({"out": ["a", "b"]}, "names its runs' folders"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(grid, message):
    assert message in refusal("sweep", sweep_file({"method": "lpi_p"}, grid))


def test_a_sweep_outlives_failures_and_a_killed_worker_and_skips_what_is_done(small, monkeypatch):
    monkeypatch.setattr(local, "local_devices", lambda requested: ["first", "second"])
    path = sweep_file(small("siglip", epochs=20), {"prompts.depth": [2, 9, 3]})

    def kill_a_working_worker():
        while not list(Path().glob("out/*/*/resume")):
            time.sleep(0.01)
        for worker in multiprocessing.active_children():
            worker.kill()

    threading.Thread(target=kill_a_working_worker, daemon=True).start()
    status, _, err = call("sweep", path, out="out")
    assert status == 1
    assert "error: --prompts.depth 2: its process was killed" in err
    status, _, err = call("sweep", path, out="out")
    assert status == 1
    assert "error: --prompts.depth 9: SigLIP has 3 layers" in err
    assert "2 run(s) finished" in err
    assert [read_provenance(folder).finished for folder in Path("out").glob("*/*")] == [True, True]


def test_every_gpu_gets_a_worker(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    assert local.local_devices("auto") == ["cuda:0", "cuda:1", "cuda:2"]
    assert local.local_devices("cpu") == ["cpu"]


def test_the_papers_grid_shares_runs_and_caps_only_grounding():
    runs = [job.settings for job in paper_jobs({}, [], seeds=1, uncapped=False)]
    suites = [settings.suite for settings in runs]
    # Six methods; then 6 more components, 4 prompt ranks, 4 fusion ranks and 6 depths.
    assert {suite: suites.count(suite) for suite in suites} == {
        "refcoco": 26,
        "refcoco+": 6,
        "refcocog": 6,
        "coco": 4,
    }
    assert {(s.recipe, s.track, s.dataset.train_cap) for s in runs} == {
        ("paper", "grounding", 2000),
        ("paper", "retrieval", None),
    }
    assert {job.settings.dataset.test_cap for job in paper_jobs({}, [], 1, uncapped=True)} == {None}


def test_a_generated_suite_brings_its_twin_and_its_own_sizes():
    runs = [job.settings for job in paper_jobs({"suite": "demo"}, [], None, uncapped=False)]
    assert {(s.suite, s.dataset.train_cap) for s in runs} == {
        ("demo", 400),
        ("demo-retrieval", 384),
    }
    assert {settings.seed for settings in runs} == {0, 1, 2}


def test_the_paper_takes_a_configs_suite_and_no_method():
    Path("config.yaml").write_text("suite: Tiny")
    assert "tiny-retrieval: 4 runs" in call("paper", "--dry-run", config="config.yaml")[1]
    assert "chooses its methods" in refusal("paper", "--dry-run", method="lora")


def test_the_papers_dry_run_says_what_it_needs():
    out = call("paper", "--dry-run")[1]
    for needed in ("data fetch --suite refcocog", "GLIPModel/GLIP", "240,000 a run", "118 runs"):
        assert needed in out
    assert "need --data" in refusal("paper")


def test_flags_may_come_before_the_file_and_name_the_job():
    path = sweep_file({"suite": "tiny", "method": "lora"}, {"seed": [0, 1]})
    _, out, _ = call("sweep", "--epochs", 1, "--seed=5", "--train.rate", "0.1", path, "--dry-run")
    assert out.splitlines() == ["--seed 5", "1 runs"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_worker_ends_with_its_sweep(ending):
    code = (
        "import time\nfrom benchmark.sweeps.local import _new_worker\nworker = _new_worker()\n"
        "worker.submit(print, flush=True)\nworker.submit(time.sleep, 600).result()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as sweep:
        sweep.stdout.readline()
        sweep.send_signal(ending)
        assert sweep.communicate(timeout=60)[0] == b""  # The pipe closes once the worker has gone.


def test_threads_are_counted_by_affinity(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {3, 4, 5}, raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 128)
    assert usable_cpus() == 3


def test_a_grid_takes_config_files_from_beside_it():
    Path("study").mkdir()
    Path("study/a.yaml").write_text("method: lora\ntrain: {rate: 0.5}\nseed: 9")
    Path("study/grid.yaml").write_text("suite: tiny\ngrid: {config: a.yaml, seed: [0, 1]}")
    jobs = read_sweep(Path("study/grid.yaml"), {})
    assert [name for name, _ in jobs] == ["--method lora --seed 0", "--method lora --seed 1"]
    assert {(job.settings.suite, job.settings.train.rate) for job in jobs} == {("tiny", 0.5)}
