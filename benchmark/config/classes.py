"""The class of a method, a router or a backbone: built in, in a file, or importable."""

import importlib.util
import inspect
import os
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmark.config import catalog, user_code
from benchmark.config.options import require_plain_options
from benchmark.errors import BenchmarkError

# For each kind: the package of the built-in ones, and the class that all extend. These are names,
# since settings that need no class must resolve without PyTorch.
_KINDS = {
    "method": ("methods", "benchmark.method:Method"),
    "router": ("benchmark.routing", "benchmark.routing:Router"),
    "backbone": ("benchmark.backbones", "benchmark.backbones.base:Backbone"),
}
KINDS = tuple(_KINDS)


def _is_file(name: str) -> bool:
    return name.lower().endswith(".py")


def is_built_in(kind: str, name: str) -> bool:
    return name in catalog.entries(kind)


def locate(kind: str, name: str, folder: Path) -> str:
    """A built-in name, an absolute path or an importable name. No outside code is run."""
    if _is_file(name):
        return _locate_file(kind, (folder / os.path.expanduser(name)).absolute())
    package = f"{_KINDS[kind][0]}."
    if name.startswith(package):
        module, _, class_name = name.removeprefix(package).replace(":", ".").partition(".")
        built_in = catalog.find(kind, module).stem
        is_its_class = not class_name or class_name == load(kind, built_in).__name__
        return built_in if is_its_class else name
    try:
        return catalog.find(kind, name).stem
    except BenchmarkError:
        top = name.replace(":", ".").partition(".")[0]
        if top in sys.modules or (top.isidentifier() and importlib.util.find_spec(top)):
            return name
        raise


def _locate_file(kind: str, path: Path) -> str:
    if not path.is_file():
        raise BenchmarkError(f"There is no {kind} file {path}.")
    for built_in, file in catalog.entries(kind).items():
        if path.samefile(file):
            return built_in
    return os.path.normpath(path)


def short_name(name: str) -> str:
    """Its name in runs and reports. A file keeps its `.py`, so it never passes for a built-in."""
    return Path(name).name.replace(":", ".")


def method_class(name: str) -> Any:
    return load("method", name)


def router_class(name: str) -> Any:
    return load("router", name)


def backbone_class(name: str) -> Any:
    """Only this backbone's library is imported."""
    return load("backbone", name)


def load(kind: str, name: str) -> Any:
    """The class that `locate` found. This runs its code."""
    package, interface_name = _KINDS[kind]
    interface = pkgutil.resolve_name(interface_name)
    _claim_the_methods_package()
    found: Any
    try:
        if _is_file(name):
            found = user_code.load_file(Path(name), kind)
        else:
            found = pkgutil.resolve_name(f"{package}.{name}" if is_built_in(kind, name) else name)
    except Exception as error:
        cause = user_code.describe_error(error)
        raise BenchmarkError(f"Cannot load the {kind} {name}: {cause}") from error
    if inspect.ismodule(found):
        found = _only_subclass(found, interface, name)
    is_subclass = inspect.isclass(found) and issubclass(found, interface)
    if not is_subclass or inspect.isabstract(found):
        lacking = sorted((found if is_subclass else interface).__abstractmethods__)
        hooks = ", ".join(f"`{hook}`" for hook in lacking)
        raise BenchmarkError(
            f"{name} must be a subclass of {interface.__name__} that defines {hooks}."
        )
    require_plain_options(found.Options, name)
    if kind == "method" or not is_built_in(kind, name):  # The others are the benchmark's own code.
        user_code.note_version(found, name)
    return found


def _only_subclass(module: ModuleType, base: type, name: str) -> Any:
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


def _claim_the_methods_package() -> None:
    """Python would prefer a `methods` in the working folder, and many projects have one."""
    if "methods" not in sys.modules:
        spec = importlib.util.spec_from_file_location("methods", catalog.METHODS / "__init__.py")
        assert spec is not None
        sys.modules["methods"] = importlib.util.module_from_spec(spec)
    found = sys.modules["methods"]
    if not any(map(catalog.METHODS.samefile, getattr(found, "__path__", ()))):
        raise BenchmarkError(f"{found} hides the built-in methods. Give it another name.")


def built_in_lineage(kind: str, loaded: type) -> list[str]:
    """The built-in ones that this class is or extends, the nearest first."""
    package = f"{_KINDS[kind][0]}."
    modules = [parent.__module__ for parent in loaded.__mro__]
    names = [m.removeprefix(package).partition(".")[0] for m in modules if m.startswith(package)]
    return [name for name in names if is_built_in(kind, name)]
