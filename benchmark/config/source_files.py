"""The files that a piece of code imports, found by reading it. Nothing is run."""

import ast
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path


def source_files(first: Path, roots: Mapping[str, Path]) -> set[Path]:
    """Follows relative imports, and those of the top-level names whose folder is in `roots`."""
    pending = [first] if first.is_file() else []
    found = set()
    while pending:
        path = pending.pop()
        if path not in found:
            found.add(path)
            pending += imported_files(path, roots)
    return found


def imported_files(path: Path, roots: Mapping[str, Path]) -> set[Path]:
    """The files that this one imports directly."""
    candidates = []
    for module in _imported(path, roots):
        candidates += [module.with_name(f"{module.name}.py"), module / "__init__.py"]
    return {file for file in candidates if file.is_file()}


def _imported(path: Path, roots: Mapping[str, Path]) -> Iterator[Path]:
    """Where each imported module would lie, without its suffix."""
    for level, name in _imports(path, path.read_bytes()):
        parts = name.split(".")
        root = path.parents[level - 1] if level else roots.get(parts[0])
        if root:
            yield root.joinpath(*parts)


@lru_cache(maxsize=512)
def _imports(path: Path, source: bytes) -> list[tuple[int, str]]:
    """Each name that could be a module, with its number of leading dots."""
    found = []
    for node in ast.walk(ast.parse(source, path)):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            names = [module, *(f"{module}.{alias.name}" for alias in node.names)]
            found += [(node.level, name) for name in names]
    return found
