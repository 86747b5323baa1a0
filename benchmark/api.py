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
    flags = {"method": method} | settings
    return {name: _as_flag(value) for name, value in flags.items()}


def _as_flag(value: Any) -> Any:
    if isinstance(value, type):
        if "<locals>" in value.__qualname__:
            raise BenchmarkError(f"Define {value.__name__} outside any function.")
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, dict):
        return {name: _as_flag(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_as_flag(part) for part in value]
    return str(value) if isinstance(value, os.PathLike) else value
