"""What can be named on the command line. Listing it imports no model code."""

import ast
import importlib
import inspect
from pathlib import Path
from typing import Any

from benchmark.errors import BenchmarkError, unknown

PACKAGE = Path(__file__).parent
PAPER = PACKAGE / "paper.yaml"


def entries(kind: str) -> dict[str, Path]:
    """The file of each method, suite, backbone or recipe, by name."""
    if kind == "method":
        paths = Path(importlib.import_module("methods").__path__[0]).glob("[!_.]*.py")
    else:
        paths = (PACKAGE / f"{kind}s").glob("*.yaml")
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


def method_class(name: str) -> Any:
    from benchmark.method import Method

    return _only_subclass(f"methods.{name}", Method)


def backbone_class(name: str) -> Any:
    from benchmark.backbones.base import Backbone

    return _only_subclass(f"benchmark.backbones.{name}", Backbone)


def method_sources(method: type) -> list[Path]:
    """The files of a method's class and of everything in `methods` that they import."""
    pending, found = [inspect.getmodule(method)], {}
    while pending:
        module = pending.pop()
        if module and module.__file__ and module.__name__ not in found:
            found[module.__name__] = Path(module.__file__)
            imported = (inspect.getmodule(value) for value in vars(module).values())
            pending += [other for other in imported if other and other.__package__ == "methods"]
    return list(found.values())


def _only_subclass(module_name: str, base: type) -> type:
    found = [
        value
        for _, value in inspect.getmembers(importlib.import_module(module_name), inspect.isclass)
        if issubclass(value, base) and f"{value.__module__}.".startswith(f"{module_name}.")
    ]
    if len(found) != 1:
        raise BenchmarkError(
            f"{module_name} must define one subclass of {base.__name__}, not {len(found)}."
        )
    return found[0]
