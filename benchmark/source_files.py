"""The files that a piece of code imports, found by reading it. Nothing is run."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path


def source_files(first: Path, roots: Mapping[str, Path]) -> set[Path]:
    """Follows relative imports, and those of the top-level names whose folder is in `roots`."""
    pending, found = [first] if first.is_file() else [], set()
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += imported_files(path, roots)
    return found


def imported_files(path: Path, roots: Mapping[str, Path]) -> set[Path]:
    forms = ((m.with_name(f"{m.name}.py"), m / "__init__.py") for m in _imported(path, roots))
    return {file for either in forms for file in either if file.is_file()}


def _imported(path: Path, roots: Mapping[str, Path]) -> Iterator[Path]:
    """Where each imported module would lie, without its suffix."""
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            level, names = 0, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            level, names = node.level, [module, *(f"{module}.{a.name}" for a in node.names)]
        else:
            continue
        for parts in (name.split(".") for name in names):
            if root := path.parents[level - 1] if level else roots.get(parts[0]):
                yield root.joinpath(*parts)
