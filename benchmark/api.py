"""The commands as functions, for scripts and notebooks. Mistakes raise `BenchmarkError`."""

import os
from pathlib import Path
from typing import Any

from benchmark.config.resolve import resolve
from benchmark.engine import launch
from benchmark.errors import BenchmarkError
from benchmark.method import Method
from benchmark.reports.report import write_report
from benchmark.reports.scores import Scores
from benchmark.verification.contract import Finding, findings

MethodName = str | Path | type[Method]


def run(method: MethodName, **settings: Any) -> Scores:
    """Train and evaluate. Settings are as in a config file: `seed=1, train={"rate": 0.01}`."""
    resolved = resolve(_flags(method, settings))
    results = launch.run(resolved)
    return Scores(results.folder)


def verify(method: MethodName, **settings: Any) -> list[Finding]:
    """The checks of `verify-method` that fail."""
    return [finding for finding in findings(_flags(method, settings)) if finding.fault]


def report(*runs: Scores | str | Path, out: str | Path, baseline: str | None = None) -> Path:
    """Write tables and figures. Returns the HTML page."""
    folders = [run.folder if isinstance(run, Scores) else Path(run) for run in runs]
    return write_report(folders, Path(out), baseline)


def _flags(method: MethodName, settings: dict[str, Any]) -> dict[str, Any]:
    """The arguments as the command line would give them: a class by its name, a path as text."""
    if isinstance(method, type):
        if "<locals>" in method.__qualname__:
            raise BenchmarkError(f"Define {method.__name__} outside any function.")
        method = f"{method.__module__}:{method.__qualname__}"
    flags = {"method": method} | settings
    return {name: str(v) if isinstance(v, os.PathLike) else v for name, v in flags.items()}
