"""The commands as functions, for scripts and notebooks. Mistakes raise `BenchmarkError`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark.config.resolve import resolve
from benchmark.errors import BenchmarkError
from benchmark.reports import frames
from benchmark.reports.comparisons import find_runs
from benchmark.reports.scores import Scores
lazy from benchmark.engine import launch
lazy from benchmark.engine.model import Model
lazy from benchmark.engine.stored_run import StoredRun
lazy from benchmark.method import Method
lazy from benchmark.reports.report import write_report
lazy from benchmark.verification.contract import Finding, findings

type MethodName = str | Path | type[Method]
type Runs = Scores | str | Path  # what `run` returned, a run's folder, or a folder of runs


def run(method: MethodName, **settings: Any) -> Scores:
    """Train and evaluate. Settings are as in a config file: `seed=1, train={"rate": 0.01}`."""
    resolved = resolve(_as_flag({"method": method} | settings))
    return Scores(launch.run(resolved).folder)


def verify(method: MethodName, **settings: Any) -> list[Finding]:
    """The checks of `verify-method` that fail."""
    checked = findings(_as_flag({"method": method} | settings))
    return [finding for finding in checked if finding.fault]


def load(run: Runs, **settings: Any) -> Model:
    """A trained run as a model. It takes the settings that `predict` does."""
    (folder,) = _folders([run])
    return Model(StoredRun(folder, _as_flag(settings)))


def report(
    *runs: Runs, out: str | Path, baseline: str | None = None, tables: Iterable[str | Path] = ()
) -> Path:
    """Write tables and figures. `tables` are files as for `--table`. Returns the HTML page."""
    return write_report(_folders(runs), Path(out), baseline, [Path(table) for table in tables])


def results(*runs: Runs) -> pd.DataFrame:
    """A row for each finished run, split, direction and K, with the summary's columns."""
    return frames.results(find_runs(_folders(runs)))


def recall(*runs: Runs) -> pd.DataFrame:
    """A row for each cell of the runs' recall matrices."""
    return frames.recall(find_runs(_folders(runs)))


def losses(*runs: Runs) -> pd.DataFrame:
    """A row for each loss in each epoch."""
    return frames.losses(find_runs(_folders(runs)))


def queries(*runs: Runs) -> pd.DataFrame:
    """A row for each test query of each run, with its route and rank after the last stage."""
    return frames.queries(find_runs(_folders(runs)))


def _folders(runs: Iterable[Runs]) -> list[Path]:
    return [run.folder if isinstance(run, Scores) else Path(run) for run in runs]


def _as_flag(value: Any) -> Any:
    """The value as the command line would give it: a class by its name, a path as text."""
    if isinstance(value, type):
        if "<locals>" in value.__qualname__:
            raise BenchmarkError(f"Define {value.__name__} outside any function.")
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, dict):
        return {name: _as_flag(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_as_flag(part) for part in value]
    return str(value) if isinstance(value, os.PathLike) else value
