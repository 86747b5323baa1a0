"""Runs a grid's jobs, here or on Slurm, and says how each one ended."""

from collections.abc import Sequence
from pathlib import Path

from benchmark.sweeps.attempt import Failure, Outcome
from benchmark.sweeps.grid import Job
from benchmark.sweeps.local import run_locally
from benchmark.sweeps.slurm import run_on_slurm
from benchmark.utils import progress


def execute(jobs: Sequence[Job], out: Path, slurm: Sequence[str] | None) -> list[Outcome]:
    """An outcome for each job, in their order. `slurm` holds the KEY=VALUE words of --slurm."""
    out = out.absolute()
    ended = run_locally(jobs, out) if slurm is None else run_on_slurm(jobs, out, slurm)
    outcomes: dict[int, Outcome] = {}
    for index, outcome in ended:
        outcomes[index] = outcome
        verdict = "FAILED" if isinstance(outcome, Failure) else "Done"
        progress.note(f"[{len(outcomes)}/{len(jobs)}] {verdict}: {jobs[index].name}")
    failures = {i: outcome for i, outcome in outcomes.items() if isinstance(outcome, Failure)}
    for index, failure in failures.items():
        progress.note(f"error: {jobs[index].name}: {failure.message}")
    progress.note(f"{len(jobs) - len(failures)} run(s) finished in {out}; {len(failures)} failed.")
    return [outcomes[index] for index in range(len(jobs))]
