"""What can be named on the command line. Listing it imports no model code."""

import ast
import importlib
import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

import benchmark
from benchmark.config.yaml_files import plain_key
from benchmark.errors import BenchmarkError, unknown_name

PACKAGE = Path(benchmark.__file__).parent
METHODS = PACKAGE.parent / "methods"
PAPER = PACKAGE / "paper.yaml"
MODEL_LIBRARIES = ("torch", "torchvision", "transformers", "open_clip_torch", "pillow", "numpy")

# For each kind of name: the folder in which every such file is an entry.
_FOLDERS = {
    "suite": (PACKAGE / "suites", "*.yaml"),
    "method": (METHODS, "[!_.]*.py"),
    "backbone": (PACKAGE / "backbones", "*.yaml"),
    "recipe": (PACKAGE / "recipes", "*.yaml"),
    "router": (PACKAGE / "routing", "[!_.]*.py"),
}
KINDS = tuple(_FOLDERS)
_ROUTER_INTERFACE = PACKAGE / "routing" / "base.py"


def entries(kind: str) -> dict[str, Path]:
    """The file of each method, router, suite, backbone or recipe, by name."""
    folder, pattern = _FOLDERS[kind]
    paths = sorted(folder.glob(pattern), key=lambda path: path.stem)
    return {path.stem: path for path in paths if path != _ROUTER_INTERFACE}


def find(kind: str, name: str) -> Path:
    """A name may be typed in any letter case, and with `-` for `_`."""
    known = entries(kind)
    for candidate, path in known.items():
        if plain_key(candidate) == plain_key(name):
            return path
    raise unknown_name(kind, name, known)


def summary(path: Path) -> str:
    """The first line of a module's docstring or of a YAML file's opening comment."""
    source = path.read_text(encoding="utf-8-sig")
    if path.suffix == ".py":
        text = ast.get_docstring(ast.parse(source)) or ""
    else:
        text = source.lstrip("# ")
    return text.partition("\n")[0]


def router_class(name: str) -> Any:
    from benchmark.routing import Router

    module = importlib.import_module(f"benchmark.routing.{name}")
    return only_subclass(module, Router, name)


def only_subclass(module: ModuleType, base: type, name: str) -> type:
    """Of the subclasses that the module defines, the one that no other of them extends."""
    defined = {
        value
        for _, value in inspect.getmembers(module, inspect.isclass)
        if issubclass(value, base) and f"{value.__module__}.".startswith(f"{module.__name__}.")
    }
    parents = {parent for value in defined for parent in value.__mro__[1:]}
    found = defined - parents
    if len(found) != 1:
        raise BenchmarkError(
            f"{name} must define one subclass of {base.__name__}, not {len(found)}."
        )
    return found.pop()
