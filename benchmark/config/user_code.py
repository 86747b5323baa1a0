"""Loading a user's own Python file, and telling when a class's code has changed."""

import importlib.util
import io
import pickle
import sys
import traceback
from importlib.machinery import ModuleSpec, SourceFileLoader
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
_last_loaded: dict[str, ModuleType] = {}  # for a method, a router and a backbone


def load_file(path: Path, kind: str) -> ModuleType:
    """Run the file, unless it and its imports are as they were when it was last loaded."""
    sources = _sources(path, None)
    name = f"_{kind}_{source_digest(sources)[:16]}"
    last = _last_loaded.get(kind)
    if last is None or (last.__name__, last.__file__) != (name, str(path)):
        _last_loaded[kind] = _run_file(path, sources, name)
    return _last_loaded[kind]


def _run_file(path: Path, sources: set[Path], name: str) -> ModuleType:
    """Like a script, it imports the files beside it: not an older copy, nor another folder's."""
    folder = path.parent
    beside = [file.relative_to(folder) for file in sources if file.is_relative_to(folder)]
    top_names = {Path(file.parts[0]).stem for file in beside}
    stale = top_names - sys.stdlib_module_names - {"methods"}
    for loaded in list(sys.modules):
        if loaded.partition(".")[0] in stale:
            del sys.modules[loaded]
    sys.path[:] = dict.fromkeys([str(folder), *sys.path])
    loader = SourceFileLoader(name, str(path))
    module = importlib.util.module_from_spec(ModuleSpec(name, loader))
    module.__file__ = str(path)
    sys.modules[name] = module
    # The loader's own bytecode cache would miss an edit of the same size within one second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _sources(path: Path, package: str | None) -> set[Path]:
    """A file, and what it imports from `methods` and from its own package, or else its folder."""
    roots = {}
    if package:
        roots = {package.partition(".")[0]: path.parents[package.count(".") + 1]}
    elif not path.parent.name.endswith("-packages"):
        roots = {entry.stem: path.parent for entry in path.parent.iterdir()}
    roots.pop("benchmark", None)
    return source_files(path, roots | {"methods": catalog.PACKAGE.parent})


def describe_error(error: BaseException) -> str:
    """An error, with the last line of users' own code that it passed through."""
    ours = (str(catalog.PACKAGE), sys.prefix, sys.base_prefix, "<frozen")
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def note_version(loaded: type, name: str) -> None:
    """Remember the digest of the class's files. Python does not import a changed module again."""
    module = sys.modules[loaded.__module__]
    file = getattr(module, "__file__", None)
    if file:
        version = source_digest(_sources(Path(file), module.__package__))
        if _versions.setdefault(loaded, version) != version:
            raise BenchmarkError(f"The code of {name} changed after it was loaded. Restart Python.")


def class_digest(loaded: type) -> str:
    """Of its code as it was loaded."""
    return _versions.get(loaded) or _notebook_digest(loaded)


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
