"""A method's code, built in or outside: finding it, loading it, and telling when it has changed."""

import dataclasses
import importlib.util
import inspect
import io
import os
import pickle
import pkgutil
import sys
import traceback
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
from msgspec import Meta

from benchmark import catalog
from benchmark.errors import BenchmarkError
from benchmark.source_files import source_files
from benchmark.storage import digest, source_digest

_versions: dict[type, str] = {}  # the digest of each class's files when it was loaded


def _is_file(method: str) -> bool:
    return method.lower().endswith(".py")


def locate(name: str, folder: Path) -> str:
    """A built-in name, an absolute path or an importable name. No outside code is run."""
    if _is_file(name):
        if not (path := (folder / os.path.expanduser(name)).absolute()).is_file():
            raise BenchmarkError(f"There is no method file {path}.")
        same = (known for known, file in catalog.entries("method").items() if path.samefile(file))
        return next(same, os.path.normpath(path))
    if name.startswith("methods."):
        module, _, class_name = name.removeprefix("methods.").replace(":", ".").partition(".")
        built_in = catalog.find("method", module).stem
        is_its_method = not class_name or class_name == method_class(built_in).__name__
        return built_in if is_its_method else name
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


def _claim_the_methods_package() -> None:
    """Python would prefer a `methods` in the working folder, and many projects have one."""
    spec = importlib.util.spec_from_file_location("methods", catalog.METHODS / "__init__.py")
    assert spec is not None
    found = sys.modules.setdefault("methods", importlib.util.module_from_spec(spec))
    if not any(map(catalog.METHODS.samefile, getattr(found, "__path__", ()))):
        raise BenchmarkError(f"{found} hides the built-in methods. Give it another name.")


def method_class(method: str) -> Any:
    from benchmark.method import Method

    _claim_the_methods_package()
    try:
        if _is_file(method):
            sources = frozenset(_sources(Path(method), None))
            found = _module_from(Path(method), sources, source_digest(sources))
        else:
            built_in = method in catalog.entries("method")
            found = pkgutil.resolve_name(f"methods.{method}" if built_in else method)
    except Exception as error:
        raise BenchmarkError(f"Cannot load the method {method}: {described(error)}") from error
    kind = catalog.only_subclass(found, Method, method) if inspect.ismodule(found) else found
    if not (inspect.isclass(kind) and issubclass(kind, Method)) or inspect.isabstract(kind):
        raise BenchmarkError(f"{method} must be a subclass of Method that defines `new_expert`.")
    _require_plain_options(kind.Options, method)
    if file := getattr(module := sys.modules[kind.__module__], "__file__", None):
        version = source_digest(_sources(Path(file), module.__package__))
        if _versions.setdefault(kind, version) != version:
            raise BenchmarkError(
                f"The code of {method} changed after it was loaded. Restart Python."
            )
    return kind


def described(error: BaseException) -> str:
    """An error, with the last line of users' own code that it passed through."""
    ours = (str(catalog.PACKAGE), sys.prefix, sys.base_prefix, "<frozen")
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def _sources(path: Path, package: str | None) -> set[Path]:
    """A file, and what it imports from `methods` and from its own package, or else its folder."""
    roots = {}
    if package:
        roots = {package.partition(".")[0]: path.parents[package.count(".") + 1]}
    elif not path.parent.name.endswith("-packages"):
        roots = {entry.stem: path.parent for entry in path.parent.iterdir()}
    roots.pop("benchmark", None)
    return source_files(path, roots | {"methods": catalog.PACKAGE.parent})


@lru_cache(maxsize=1)
def _module_from(path: Path, sources: frozenset[Path], version: str) -> ModuleType:
    """Like a script, it imports the files beside it: not an older copy, nor another method's."""
    beside = (file.relative_to(path.parent) for file in sources if file.is_relative_to(path.parent))
    names = {Path(file.parts[0]).stem for file in beside} - sys.stdlib_module_names - {"methods"}
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[name]
    sys.path[:] = dict.fromkeys([str(path.parent), *sys.path])
    module = ModuleType(f"_method_{version[:16]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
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
    """Of the code as `method_class` loaded it."""
    return _versions.get(kind) or _notebook_digest(kind)


def built_in_lineage(kind: type) -> list[str]:
    """The built-in methods that this one is or extends, the nearest first."""
    modules = (parent.__module__.partition(".") for parent in kind.__mro__)
    return [name for package, _, name in modules if package == "methods"]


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
