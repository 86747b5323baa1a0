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

from benchmark.config import catalog
from benchmark.config.source_files import source_files
from benchmark.errors import BenchmarkError
from benchmark.utils.storage import digest, source_digest

_versions: dict[type, str] = {}  # the digest of each class's files when it was loaded


def _is_file(method: str) -> bool:
    return method.lower().endswith(".py")


def locate(name: str, folder: Path) -> str:
    """A built-in name, an absolute path or an importable name. No outside code is run."""
    if _is_file(name):
        return _locate_file((folder / os.path.expanduser(name)).absolute())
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


def _locate_file(path: Path) -> str:
    if not path.is_file():
        raise BenchmarkError(f"There is no method file {path}.")
    for built_in, file in catalog.entries("method").items():
        if path.samefile(file):
            return built_in
    return os.path.normpath(path)


def short_name(method: str) -> str:
    """Its name in runs and reports. A file keeps its `.py`, so it never passes for a built-in."""
    return Path(method).name.replace(":", ".")


def _claim_the_methods_package() -> None:
    """Python would prefer a `methods` in the working folder, and many projects have one."""
    if "methods" not in sys.modules:
        spec = importlib.util.spec_from_file_location("methods", catalog.METHODS / "__init__.py")
        assert spec is not None
        sys.modules["methods"] = importlib.util.module_from_spec(spec)
    found = sys.modules["methods"]
    if not any(map(catalog.METHODS.samefile, getattr(found, "__path__", ()))):
        raise BenchmarkError(f"{found} hides the built-in methods. Give it another name.")


def method_class(method: str) -> Any:
    """Load the method that `locate` found. This runs its code."""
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
        raise BenchmarkError(f"Cannot load the method {method}: {describe_error(error)}") from error
    kind = catalog.only_subclass(found, Method, method) if inspect.ismodule(found) else found
    if not (inspect.isclass(kind) and issubclass(kind, Method)) or inspect.isabstract(kind):
        raise BenchmarkError(f"{method} must be a subclass of Method that defines `new_expert`.")
    _require_plain_options(kind.Options, method)
    module = sys.modules[kind.__module__]
    file = getattr(module, "__file__", None)
    if file:
        version = source_digest(_sources(Path(file), module.__package__))
        if _versions.setdefault(kind, version) != version:
            raise BenchmarkError(
                f"The code of {method} changed after it was loaded. Restart Python."
            )
    return kind


def describe_error(error: BaseException) -> str:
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
    folder = path.parent
    beside = [file.relative_to(folder) for file in sources if file.is_relative_to(folder)]
    top_names = {Path(file.parts[0]).stem for file in beside}
    stale = top_names - sys.stdlib_module_names - {"methods"}
    for name in list(sys.modules):
        if name.partition(".")[0] in stale:
            del sys.modules[name]
    sys.path[:] = dict.fromkeys([str(folder), *sys.path])
    module = ModuleType(f"_method_{version[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _are_plain_options(options: type) -> bool:
    """Whether the class is itself a dataclass, and each of its values is a field with a default."""
    if "__dataclass_fields__" not in vars(options):
        return False
    fields = dataclasses.fields(options)
    if any(field.default is field.default_factory is dataclasses.MISSING for field in fields):
        return False
    public = {name for name in vars(options) if not name.startswith("_")}
    untyped = public - {field.name for field in fields}
    return all(callable(getattr(options, name)) for name in untyped)


def _require_plain_options(options: type, method: str) -> None:
    if not _are_plain_options(options):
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
        pickled = io.BytesIO()
        _Pickler(pickled).dump(kind)
    except (TypeError, pickle.PicklingError) as error:
        raise BenchmarkError(f"Put {kind.__name__} in a file, since Python {error}.") from error
    return digest(pickled.getvalue())
