"""What makes a run the same run, and where and with what it was computed."""

import platform
import subprocess
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from benchmark.catalog import PACKAGE
from benchmark.settings import Settings
from benchmark.storage import digest, source_digest

# Places and names: what they hold is covered by digests and by the other settings.
_INCIDENTAL = {"suite", "weights", "data", "device", "workers", "cache", "out", "model.tokenizer"}
_LIBRARIES = (
    "torch",
    "torchvision",
    "transformers",
    "open_clip_torch",
    "scikit-learn",
    "numpy",
    "pillow",
)


def identify(settings: Settings, digests: Mapping[str, str]) -> dict[str, Any]:
    flat: dict[str, Any] = {f"digest.{name}": value for name, value in digests.items()}
    for name, value in msgspec.json.decode(msgspec.json.encode(settings)).items():
        flat |= (
            {f"{name}.{k}": v for k, v in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return {name: value for name, value in flat.items() if name not in _INCIDENTAL}


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    changed = [name for name in {**stored, **wanted} if stored.get(name) != wanted.get(name)]
    return [
        f"the {name.removeprefix('digest.')} changed"
        if name.startswith("digest.")
        else f"{name} was {stored.get(name)}, not {wanted.get(name)}"
        for name in changed
    ]


def default_folder(settings: Settings, identity: Mapping[str, Any]) -> Path:
    name = f"{settings.method}-{settings.backbone}-seed{settings.seed}-{digest(identity)[:10]}"
    return Path("results", "runs", Path(settings.suite).stem, name)


def environment(hardware: str) -> dict[str, Any]:
    sources = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.yaml")]
    return {
        "revision": _revision(),
        "code_digest": source_digest(sources),
        "python": platform.python_version(),
        "libraries": {name: version(name) for name in _LIBRARIES},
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
