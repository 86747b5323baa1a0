"""A method's code, built in or outside: finding it, loading it, and telling when it has changed."""

import ast
import dataclasses
import importlib.util
import inspect
import io
import os
import pickle
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
from msgspec import Meta

from benchmark import catalog
from benchmark.errors import BenchmarkError
from benchmark.storage import digest, file_digest, source_digest

_first_seen: dict[str, str] = {}  # the digest of each module's file


def _is_file(method: str) -> bool:
    return method.lower().endswith(".py")


def locate(name: str, folder: Path) -> str:
    """A built-in name, an absolute path or an importable name. Nothing is run."""
    if _is_file(name):
        if not (path := (folder / os.path.expanduser(name)).absolute()).is_file():
            raise BenchmarkError(f"There is no method file {path}.")
        return os.path.normpath(path)
    try:
        return catalog.find("method", name).stem
    except BenchmarkError:
        top = name.replace(":", ".").partition(".")[0]
        if top in sys.modules or (top.isidentifier() and importlib.util.find_spec(top)):
            return name
        raise


def short_name(method: str) -> str:
    """Its name in runs and reports. A file keeps its `.py`, so it never passes for a built-in."""
    return Path(method).name.replace(":", ".")


def method_class(method: str) -> Any:
    from benchmark.method import Method

    try:
        if _is_file(method):
            found = _module_from(Path(method), Path(method).read_bytes())
        else:
            built_in = method in catalog.entries("method")
            found = pkgutil.resolve_name(f"methods.{method}" if built_in else method)
    except Exception as error:
        raise BenchmarkError(f"Cannot load the method {method}: {described(error)}") from error
    kind = catalog.only_subclass(found, Method, method) if inspect.ismodule(found) else found
    if not (inspect.isclass(kind) and issubclass(kind, Method)) or inspect.isabstract(kind):
        raise BenchmarkError(f"{method} must be a subclass of Method that defines `new_expert`.")
    _require_plain_options(kind.Options, method)
    return kind


def described(error: BaseException) -> str:
    """An error, with the last line of users' own code that it passed through."""
    ours = (str(catalog.PACKAGE), sys.prefix, sys.base_prefix, "<frozen")
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


@cache
def _module_from(path: Path, source: bytes) -> ModuleType:
    """Cached by content, so that a notebook which edits the file gets the new code."""
    module = ModuleType(f"_method_{digest(str(path), source)[:16]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    if str(path.parent) not in sys.path:  # Like a script, it may import the files beside it.
        sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), vars(module))
    return module


def _require_plain_options(options: type, method: str) -> None:
    fields = dataclasses.fields(options) if "__dataclass_fields__" in vars(options) else None
    named = {name for name in vars(options) if not name.startswith("_")}
    if (
        fields is None
        or any(field.default is field.default_factory is dataclasses.MISSING for field in fields)
        or any(not callable(getattr(options, name)) for name in named - {f.name for f in fields})
    ):
        raise BenchmarkError(
            f"{method}: mark `Options` with @dataclass(frozen=True), "
            "and give each option a type and a default."
        )


def method_digest(kind: type) -> str:
    if not hasattr(sys.modules[kind.__module__], "__file__"):
        return _notebook_digest(kind)
    files = source_files(kind)
    for module, path in files.items():
        if _first_seen.setdefault(module, now := file_digest(path)) != now:
            raise BenchmarkError(f"{path} changed after Python loaded it. Restart Python.")
    return source_digest(files.values())


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Meta):  # an option's range
            return str, (repr(value),)
        return super().reducer_override(value)


def _notebook_digest(kind: type) -> str:
    """The class has no file, but its pickle holds its code and the globals that it reads."""
    try:
        _Pickler(pickled := io.BytesIO()).dump(kind)
    except (TypeError, pickle.PicklingError) as error:
        raise BenchmarkError(f"Put {kind.__name__} in a file, since Python {error}.") from error
    return digest(pickled.getvalue())


def source_files(kind: type) -> dict[str, Path]:
    """The class's file, and what that imports from `methods`, its own package or its folder."""
    pending, found = [sys.modules[kind.__module__]], {}
    folder = Path(str(pending[0].__file__)).parent
    own = {"methods", kind.__module__.partition(".")[0]}
    if not folder.name.endswith("-packages"):
        own |= {module.name for module in pkgutil.iter_modules([str(folder)])} - {"benchmark"}
    while pending:
        module = pending.pop()
        if str(getattr(module, "__file__", "")).endswith(".py") and module.__name__ not in found:
            found[module.__name__] = Path(str(module.__file__))
            names = (name for name in _imports(module) if name.partition(".")[0] in own)
            pending += [sys.modules[name] for name in names if name in sys.modules]
    return found


def _imports(module: ModuleType) -> Iterator[str]:
    for node in ast.walk(ast.parse(Path(str(module.__file__)).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            yield (base := importlib.util.resolve_name(relative, module.__package__))
            yield from (f"{base}.{alias.name}" for alias in node.names)
