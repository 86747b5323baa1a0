"""What makes a run the same run, and where and with what it was computed."""

import platform
import subprocess
from collections.abc import Collection, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

from benchmark.config import classes
from benchmark.config.catalog import MODEL_LIBRARIES, PACKAGE
from benchmark.config.schema import flatten
from benchmark.config.user_code import class_digest
from benchmark.runs.results import Provenance
from benchmark.settings import MACHINE_SPECIFIC, MEASURES, ROUTING, Settings
from benchmark.utils.storage import digest, source_digest

RESULTS_VERSION = 2
"""Raised whenever a change of the code changes results under the same settings.

It is part of a run's identity, so a grid keeps its runs across all other changes.
"""

# Places and names: what they hold is covered by digests and by the other settings.
_PLACES = {
    *("suite", "weights", "data", "cache", "out", "trained"),
    *("model.tokenizer", "train.reference", "eval.retention"),
}
# These only divide the same work differently, so a run that is short of memory can go on.
_INCIDENTAL = _PLACES | {*MACHINE_SPECIFIC, "train.micro_batch", "eval.batch_size"}


def identifying_settings(settings: Settings) -> dict[str, Any]:
    """Those that can change a result, by dotted name."""
    flat = flatten(settings)
    for kind in classes.KINDS:
        flat[kind] = classes.short_name(flat[kind])
    return {name: value for name, value in flat.items() if name not in _INCIDENTAL}


# A run stored before a setting existed is taken to have had its default.
DEFAULTS = identifying_settings(Settings(method="", track="grounding", backbone="")) | {
    "results_version": 1
}


def source_digests(settings: Settings) -> dict[str, str]:
    """Of the method's code, and of a router or backbone that is not the benchmark's own."""
    digests = {}
    for kind in classes.KINDS:
        name = getattr(settings, kind)
        if kind == "method" or not classes.is_built_in(kind, name):
            digests[f"{kind} source"] = class_digest(classes.load(kind, name))
    return digests


def is_routing(name: str) -> bool:
    """Whether this part of an identity is about the router."""
    return name.partition(".")[0] in ROUTING or name == "digest.router source"


def is_measure(name: str) -> bool:
    """Whether it only asks for a further measure, and changes no other result."""
    return name in MEASURES or name.startswith("digest.retention set ")


def identify(settings: Settings, digests: Mapping[str, str]) -> dict[str, Any]:
    """A run's identity. Two runs with the same one are the same run."""
    named_digests = {f"digest.{name}": value for name, value in digests.items()}
    return named_digests | identifying_settings(settings) | {"results_version": RESULTS_VERSION}


def differences(
    stored: Mapping[str, Any], wanted: Mapping[str, Any], ignored: Collection[str] = ()
) -> list[str]:
    """How two identities differ, in words.

    The `ignored` settings have no effect on the wanted run. No flag can set them, so a new
    default would otherwise make a stored run pass for another.
    """
    stored = {**DEFAULTS, **stored}
    wanted = {**DEFAULTS, **wanted}
    changed = [name for name in {**stored, **wanted} if stored.get(name) != wanted.get(name)]
    return [
        f"the {name.removeprefix('digest.')} changed"
        if name.startswith("digest.")
        else f"{name} was {stored.get(name)}, not {wanted.get(name)}"
        for name in changed
        if name not in ignored
    ]


def run_name(identity: Mapping[str, Any]) -> str:
    """Of its folder or pack. Defaults stay out of the digest, so a new setting renames no run."""
    chosen = {name: value for name, value in identity.items() if value != DEFAULTS.get(name)}
    readable = f"{identity['method']}-{identity['backbone']}-seed{identity['seed']}"
    return f"{readable}-{digest(chosen)[:10]}"


@cache
def code_digest() -> str:
    """Of the benchmark's own code, less that of reports, which no run depends on."""
    return source_digest(set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("reports/*.py")))


def by_this_code(run: Provenance) -> bool:
    """Whether this very code was the last to work on the run."""
    return bool(run.environments) and run.environments[-1]["code_digest"] == code_digest()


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
    except OSError, subprocess.CalledProcessError:
        return None
