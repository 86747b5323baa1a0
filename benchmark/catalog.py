"""What can be named on the command line. Listing it imports no model code."""

import ast
import importlib
import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmark.errors import BenchmarkError, unknown

PACKAGE = Path(__file__).parent
METHODS = PACKAGE.parent / "methods"
PAPER = PACKAGE / "paper.yaml"
MODEL_LIBRARIES = ("torch", "torchvision", "transformers", "open_clip_torch", "pillow", "numpy")


def entries(kind: str) -> dict[str, Path]:
    """The file of each method, router, suite, backbone or recipe, by name."""
    folder = METHODS if kind == "method" else PACKAGE / f"{kind}s"
    paths = folder.glob("[!_.]*.py" if kind in ("method", "router") else "*.yaml")
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem)}


def find(kind: str, name: str) -> Path:
    """A name may be typed in any letter case, and with `-` for `_`."""
    known = entries(kind)
    for candidate, path in known.items():
        if candidate.lower().replace("-", "_") == name.lower().replace("-", "_"):
            return path
    raise unknown(kind, name, known)


def summary(path: Path) -> str:
    """The first line of a module's docstring or of a YAML file's opening comment."""
    source = path.read_text(encoding="utf-8-sig")
    text = ast.get_docstring(ast.parse(source)) if path.suffix == ".py" else source.lstrip("# ")
    return (text or "").partition("\n")[0]


def backbone_class(name: str) -> Any:
    from benchmark.backbones.base import Backbone

    return only_subclass(importlib.import_module(f"benchmark.backbones.{name}"), Backbone, name)


def router_class(name: str) -> Any:
    from benchmark.routing import Router

    return only_subclass(importlib.import_module(f"benchmark.routers.{name}"), Router, name)


def only_subclass(module: ModuleType, base: type, name: str) -> type:
    """Of those that the module defines, the one that no other of them extends."""
    own = {
        value
        for _, value in inspect.getmembers(module, inspect.isclass)
        if issubclass(value, base) and f"{value.__module__}.".startswith(f"{module.__name__}.")
    }
    found = own - {parent for value in own for parent in value.__mro__[1:]}
    if len(found) != 1:
        raise BenchmarkError(
            f"{name} must define one subclass of {base.__name__}, not {len(found)}."
        )
    return found.pop()
