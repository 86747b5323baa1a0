"""What makes a run the same run, and where and with what it was computed."""

import platform
import subprocess
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmark import catalog
from benchmark.catalog import MODEL_LIBRARIES, PACKAGE
from benchmark.method_source import short_name
from benchmark.resolve import resolve
from benchmark.runs.results import Provenance
from benchmark.schema import flatten
from benchmark.settings import Settings
from benchmark.storage import digest, source_digest

RESULTS_VERSION = 2
"""Raised whenever a change of the code changes results under the same settings.

It is part of a run's identity, so a grid keeps its runs across all other changes.
"""

# Places and names: what they hold is covered by digests and by the other settings.
_PLACES = {"suite", "weights", "data", "cache", "out", "trained", "model.tokenizer"}
# These only divide the same work differently, so a run that is short of memory can go on.
_INCIDENTAL = _PLACES | {"device", "workers", "train.micro_batch", "eval.batch_size"}
_PLAIN_SUITES = {"retrieval": "coco", "grounding": "refcoco"}  # They set nothing but their data.


def _flat(settings: Settings) -> dict[str, Any]:
    flat = flatten(settings)
    flat["method"] = short_name(settings.method)
    return {name: value for name, value in flat.items() if name not in _INCIDENTAL}


# A run stored before a setting existed is taken to have had its default.
DEFAULTS = _flat(Settings(method="", track="grounding", backbone="")) | {"results_version": 1}


def identify(settings: Settings, digests: Mapping[str, str]) -> dict[str, Any]:
    named_digests = {f"digest.{name}": value for name, value in digests.items()}
    return named_digests | _flat(settings) | {"results_version": RESULTS_VERSION}


def customised(settings: Settings) -> list[str]:
    """The settings that are not what the method, backbone, suite and recipe would give."""
    usual = _usual(settings, settings.suite)
    return [name for name, value in _flat(settings).items() if value != usual[name]]


def from_suite_file(settings: Settings) -> list[str]:
    """The settings that a suite file of the user's own changes, other than what its data is."""
    if settings.suite in catalog.entries("suite"):
        return []
    with_file = _usual(settings, settings.suite)
    without = _usual(settings, _PLAIN_SUITES[settings.track])
    changed = [name for name, value in with_file.items() if value != without[name]]
    return [name for name in changed if not name.startswith("dataset.")]


def _usual(settings: Settings, suite: str) -> dict[str, Any]:
    named = ("method", "backbone", "recipe", "precision", "seed", "order")
    flags = {name: getattr(settings, name) for name in named}
    return _flat(resolve(flags | {"suite": suite}, shared=True))


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    stored, wanted = {**DEFAULTS, **stored}, {**DEFAULTS, **wanted}
    changed = [name for name in {**stored, **wanted} if stored.get(name) != wanted.get(name)]
    return [
        f"the {name.removeprefix('digest.')} changed"
        if name.startswith("digest.")
        else f"{name} was {stored.get(name)}, not {wanted.get(name)}"
        for name in changed
    ]


def folder_name(settings: Settings, identity: Mapping[str, Any]) -> Path:
    chosen = {name: value for name, value in identity.items() if value != DEFAULTS.get(name)}
    name = f"{identity['method']}-{settings.backbone}-seed{settings.seed}-{digest(chosen)[:10]}"
    return Path(Path(settings.suite).stem, name)


@cache
def code_digest() -> str:
    """Of the benchmark's own code, less that of reports, which no run depends on."""
    return source_digest(set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("reports/*.py")))


def by_this_code(run: Provenance) -> bool:
    return any(latest["code_digest"] == code_digest() for latest in run.environments[-1:])


def environment(hardware: str) -> dict[str, Any]:
    return {
        "revision": _revision(),
        "code_digest": code_digest(),
        "python": platform.python_version(),
        "libraries": {name: version(name) for name in (*MODEL_LIBRARIES, "scikit-learn")},
        "hardware": hardware,
    }


def _revision() -> str | None:
    if not (PACKAGE.parent / ".git").exists():
        return None
    command = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
