"""The seams between methods, backbones and the runner."""

import graphlib
import re

from benchmark.config import catalog
from benchmark.config.source_files import imported_files
from tests.support.parts import BACKBONES

ROOT = catalog.PACKAGE.parent
SOURCES = [*catalog.PACKAGE.rglob("*.py"), *catalog.entries("method").values()]


def test_no_import_cycle():
    roots = {"benchmark": ROOT, "methods": ROOT}
    graph = {path: imported_files(path, roots) - {path} for path in SOURCES}
    # `from package import module` names the package too, which is no dependence on its code.
    graph = {path: {p for p in own if p.stem != "__init__"} for path, own in graph.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(SOURCES)


def test_no_code_asks_for_a_method_backbone_or_recipe_by_name():
    names = [name for kind in ("method", "backbone", "recipe") for name in catalog.entries(kind)]
    quoted = "|".join(f"[\"']{name}[\"']" for name in names)
    asks = re.compile(
        rf"(==|!=| in) *[(\[{{]?({quoted})|isinstance\([^)]*backbone|(from|import) methods"
    )
    for path in catalog.PACKAGE.rglob("*.py"):
        assert not asks.search(path.read_text(encoding="utf-8")), path
    for path in catalog.entries("method").values():
        code = path.read_text(encoding="utf-8").lower()
        assert not [word for word in (*BACKBONES, "backbones", "tracks") if word in code], path
