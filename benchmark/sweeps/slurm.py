"""A grid as a Slurm job array, through submitit."""

import importlib.util
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

lazy import submitit

from benchmark.config import schema
from benchmark.config.yaml_files import plain_key
from benchmark.errors import BenchmarkError
from benchmark.sweeps.attempt import Attempt, Failure, Outcome
from benchmark.sweeps.grid import Job
from benchmark.utils import progress

_MOST_TIMEOUTS = 20
# submitit would send a wckey of its own, which some clusters refuse.
_DEFAULTS = {"job_name": "lpi-benchmark", "time": 240, "wckey": None}
# Slurm's own default is one CPU. Each is asked for unless the user names one of its alternatives.
_RESOURCES = {
    ("cpus_per_task", "cpus_per_gpu"): 8,
    ("mem", "mem_per_cpu", "mem_per_gpu"): "32G",
}
_TYPES = {
    "nodes": int,
    "ntasks_per_node": int,
    "cpus_per_task": int,
    "array_parallelism": int,
    "signal_delay_s": int,
    "stderr_to_stdout": bool,
    "use_srun": bool,
}
_SCRIPT_LINES = ("setup", "teardown")
_SECONDS_IN = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def minutes(time: str) -> int:
    """From any of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time):
        raise BenchmarkError(f"--slurm time={time} is none of MINUTES, H:M:S and DAYS-H:M:S.")
    if "-" in time:
        units = ["day", "hour", "minute", "second"]
    elif time.count(":") == 2:
        units = ["hour", "minute", "second"]
    else:
        units = ["minute", "second"]
    amounts = zip(re.split("[-:]", time), units, strict=False)
    return math.ceil(sum(int(amount) * _SECONDS_IN[unit] for amount, unit in amounts) / 60)


def parameters(assignments: Sequence[str]) -> dict[str, Any]:
    """The words of --slurm, in the types that submitit expects."""
    given: dict[str, Any] = {}
    for assignment in assignments:
        name, has_value, text = assignment.partition("=")
        key = plain_key(name)
        if key == "exclusive":  # A flag of sbatch, which may also name "user" or "mcs".
            flag = schema.convert(key, text or "true", bool | str, "--slurm")
            given[key] = flag or None
        elif not has_value:
            raise BenchmarkError(f"--slurm takes words of the form KEY=VALUE, unlike {name!r}.")
        elif key == "time":
            given[key] = minutes(text)
        elif key in _SCRIPT_LINES:
            given.setdefault(key, []).append(text)
        elif key == "srun_args":
            given[key] = shlex.split(text)
        else:
            given[key] = schema.convert(key, text, _TYPES.get(key, str), "--slurm")
    for alternatives, amount in _RESOURCES.items():
        if not given.keys() & alternatives:
            given[alternatives[0]] = amount
    return _DEFAULTS | given


def run_on_slurm(
    jobs: Sequence[Job], out: Path, assignments: Sequence[str]
) -> Iterator[tuple[int, Outcome]]:
    """Each job's index and outcome, in their order."""
    if not importlib.util.find_spec("submitit"):
        advice = "install this package's `slurm` extra"
        raise BenchmarkError(f"--slurm needs submitit: {advice}.")
    chosen = parameters(assignments)
    if not chosen.get("use_srun", True):
        progress.note("Slurm warns only what srun starts, so a job out of time is not requeued.")
    try:
        executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=_MOST_TIMEOUTS)
        executor.update_parameters(**chosen)
        submitted = executor.map_array(Attempt(), [job.settings for job in jobs], [out] * len(jobs))
    except (RuntimeError, ValueError) as error:
        raise BenchmarkError(f"Could not submit to Slurm: {error}") from error
    progress.note(f"Submitted {len(jobs)} run(s). They carry on if this command is stopped.")
    for index, handle in enumerate(submitted):
        try:
            yield index, handle.result()
        except RuntimeError as error:
            yield index, Failure("crashed", str(error))
