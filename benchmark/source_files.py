"""The files that a piece of code imports, found by reading it. Nothing is run."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path


def source_files(first: Path, roots: Mapping[str, Path]) -> set[Path]:
    """Follows relative imports, and those of the top-level names whose folder is in `roots`."""
    pending, found = [first], set()
    while pending:
        if (path := pending.pop()) not in found and path.is_file():
            found.add(path)
            for module in _imported(path, roots):
                pending += [module.with_name(f"{module.name}.py"), module / "__init__.py"]
    return found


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
