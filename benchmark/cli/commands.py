"""A function a command. The imports are lazy, so that help stays instant."""

import shlex
from argparse import Namespace
from pathlib import Path

from benchmark.config import catalog
from benchmark.config.layer import Layer
from benchmark.config.resolve import resolve, resolve_data
from benchmark.errors import BenchmarkError
from benchmark.settings import RUNS
from benchmark.utils import process
lazy from benchmark.cli import inspection, prediction
lazy from benchmark.cli.summary import print_summary
lazy from benchmark.data.fetching.fetch import fetch as fetch_suite
lazy from benchmark.engine import launch
lazy from benchmark.engine.reference import FROZEN_METHOD, frozen_summary
lazy from benchmark.reports.packing import write_packs
lazy from benchmark.reports.report import write_report
lazy from benchmark.runs.authors import import_results
lazy from benchmark.runs.regression import Tolerances, moved
lazy from benchmark.runs.results import Results
lazy from benchmark.sweeps.execution import execute
lazy from benchmark.sweeps.grid import Job, read_sweep
lazy from benchmark.sweeps.paper import needs, paper_jobs
lazy from benchmark.sweeps.tuning import BEST, TRIALS, Tuning
lazy from benchmark.verification.contract import findings


def _config(arguments: Namespace) -> list[Layer]:
    return [Layer.read(arguments.config)] if arguments.config else []


def run(arguments: Namespace) -> None:
    """Train one method over a suite's tasks, and evaluate it after each."""
    settings = resolve(arguments.flags, *_config(arguments))
    process.configure()
    results = launch.run(settings)
    frozen = None if settings.method == FROZEN_METHOD else frozen_summary(settings)
    print_summary(results, frozen)


def sweep(arguments: Namespace) -> int:
    """Run a grid of settings, on local devices or Slurm."""
    jobs = read_sweep(arguments.file, arguments.flags)
    finished = _execute(jobs, arguments.folder or RUNS, arguments)
    return _exit_status(jobs, finished, arguments)


def paper(arguments: Namespace) -> int:
    """Run the paper's experiments, and report them."""
    jobs = paper_jobs(arguments.flags, _config(arguments), arguments.seeds, arguments.uncapped)
    out = arguments.folder or RUNS / "paper"
    if arguments.dry_run:
        print(*needs(jobs), sep="\n")
    elif any(job.settings.dataset.source != "scenes" and not job.settings.data for job in jobs):
        raise BenchmarkError(
            "The paper's suites need --data DIR. `paper --dry-run` says what else."
        )
    finished = _execute(jobs, out / "runs", arguments)
    if finished:
        print(write_report(finished, out))
    return _exit_status(jobs, finished, arguments)


def _exit_status(jobs: list[Job], finished: list[Path], arguments: Namespace) -> int:
    some_failed = len(finished) < len(jobs) and not arguments.dry_run
    return 1 if some_failed else 0


def _execute(jobs: list[Job], out: Path, arguments: Namespace) -> list[Path]:
    """The folders of the runs that finished."""
    if arguments.dry_run:
        print(*(job.name for job in jobs), f"{len(jobs)} runs", sep="\n")
        return []
    return [o for o in execute(jobs, out, arguments.slurm) if isinstance(o, Path)]


def tune(arguments: Namespace) -> None:
    """Choose a method's settings on held-out training data."""
    tuning = Tuning(arguments.flags, arguments.config, arguments.search, arguments.trials)
    if arguments.dry_run:
        _execute(tuning.jobs(tuning.points), arguments.folder, arguments)
        return
    best = tuning.run(arguments.folder, arguments.slurm)
    chosen = " ".join(f"--{name} {value}" for name, value in best.point.items())
    print(f"Best on the holdout, with R@1 {best.score:.2f}: {chosen}")
    print(f"All trials: {arguments.folder / TRIALS}")
    print(f"To test it: run --config {shlex.quote(str(arguments.folder / BEST))}")


def report(arguments: Namespace) -> None:
    """Write tables, figures and an HTML page from finished runs."""
    print(write_report(arguments.runs, arguments.folder, arguments.baseline, arguments.table))


def pack(arguments: Namespace) -> None:
    """Write each finished run as one small file, without its weights, images or texts."""
    for path in write_packs(arguments.runs, arguments.folder):
        print(path)


def check(arguments: Namespace) -> int:
    """Compare a run with a baseline, and exit with 1 if anything moved."""
    given = {n: v for n, v in vars(arguments).items() if n in Tolerances._fields and v is not None}
    lines = list(moved(Results(arguments.run), Results(arguments.against), Tolerances(**given)))
    print(*lines, f"{len(lines) or 'No'} change(s) beyond tolerance.", sep="\n")
    return int(bool(lines))


def import_(arguments: Namespace) -> None:
    """Turn a result file of the authors' code into a run."""
    print(*import_results(arguments.file, arguments.folder), sep="\n")


def predict(arguments: Namespace) -> None:
    """Use a trained run: the best boxes or the best images for each text."""
    process.configure()
    prediction.predict(arguments)


def list_(arguments: Namespace) -> None:
    """Show the suites, methods, backbones, recipes and routers."""
    for kind in catalog.KINDS:
        print(f"{kind.capitalize()}s")
        for name, path in catalog.entries(kind).items():
            print(f"  {name:18}{catalog.summary(path)}")


def verify_method(arguments: Namespace) -> int:
    """Check a method against the contract, offline, and exit with 1 if it breaks it."""
    process.configure()
    faults = 0
    for track, promise, fault in findings(arguments.flags):
        print(f"{'FAIL' if fault else 'ok':6}{track}: {promise}")
        if fault:
            print(f"      {fault}")
            faults += 1
    return int(bool(faults))


def fetch(arguments: Namespace) -> None:
    """Download what a suite needs into --data."""
    settings = resolve_data(arguments.flags, *_config(arguments))
    fetch_suite(settings, not arguments.test_only, arguments.mirror, not arguments.skip_digests)


def inspect(arguments: Namespace) -> int:
    """Count a data set and list its faults."""
    settings = resolve_data(arguments.flags, *_config(arguments))
    return inspection.inspect(settings, not arguments.test_only, arguments.csv)
