import os
import sys
from pathlib import Path

import pytest

from benchmark.errors import BenchmarkError
from benchmark.sweeps import slurm
from tests.support import standin_slurm
from tests.support.commands import call, refusal, results_of, run
from tests.sweeps.test_sweeps import sweep_file


@pytest.fixture
def _cluster(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name in ("sbatch", "srun", "sacct", "scontrol"):
        command = f'exec "{sys.executable}" "{standin_slurm.__file__}" {name} "$@"'
        (folder / name).write_text(f"#!/bin/sh\n{command}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.slow
@pytest.mark.usefixtures("_cluster")
def test_a_job_out_of_time_is_requeued_and_ends_with_the_same_bits(small):
    flags = small("siglip", "lora", epochs=10)
    words = ["--slurm", "time=10:00:00", "setup=touch set-up", "setup=touch twice", "mem=4G"]
    status, _, err = call("sweep", sweep_file(flags, {"seed": [0, 1]}), *words, out="out")
    assert status == 0, err
    assert Path("requeued").read_text() == "requeue 77_0"
    assert "Resuming at task" in Path("job.log").read_text()
    assert results_of(next(Path("out").glob("*/*seed0*"))) == results_of(run(flags))
    assert Path("set-up").exists()
    assert Path("twice").exists()
    script = Path("submitted.sh").read_text()
    assert {"--time=600", "--mem=4G", "--cpus-per-task=8"} <= set(script.split())
    assert "wckey" not in script


@pytest.mark.parametrize(
    ("time", "minutes"),
    [
        ("90", 90),
        ("5:01", 6),
        ("10:00:00", 600),
        ("1-2", 1560),
        ("1-0:30", 1470),
        ("2-00:00:01", 2881),
    ],
)
def test_times_are_read_as_sbatch_reads_them(time, minutes):
    assert slurm.minutes(time) == minutes


def test_parameters_get_their_types():
    words = [
        "use_srun=False",
        "exclusive",
        "mem-per-gpu=8G",
        "wckey=mine",
        "srun_args=-v --mpi=none",
    ]
    assert slurm.parameters(words) == {
        "job_name": "lpi-benchmark",
        "time": 240,
        "cpus_per_task": 8,
        "use_srun": False,
        "exclusive": True,
        "mem_per_gpu": "8G",
        "wckey": "mine",
        "srun_args": ["-v", "--mpi=none"],
    }


@pytest.mark.parametrize("word", ["time=4h", "partition", "nodes=many"])
def test_a_bad_parameter_is_refused(word):
    with pytest.raises(BenchmarkError, match=word.partition("=")[0]):
        slurm.parameters([word])


@pytest.mark.usefixtures("_cluster")
def test_an_unknown_parameter_is_refused_before_anything_is_submitted():
    path = sweep_file({"method": "lora"}, {"seed": [0]})
    assert "partitoin" in refusal("sweep", path, "--slurm", "partitoin=gpu", out="out")
    assert not Path("submitted.sh").exists()
