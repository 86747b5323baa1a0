"""The layout and the seams. The layers are held by import-linter, in pyproject.toml."""

import graphlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from benchmark.config import catalog
from benchmark.config.source_files import imported_files
from tests.runs.test_stored import STORED
from tests.support.parts import BACKBONES

ROOT = catalog.PACKAGE.parent
SOURCES = [*catalog.PACKAGE.rglob("*.py"), *catalog.METHODS.glob("*.py")]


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


@pytest.mark.parametrize("path", sorted(catalog.METHODS.glob("*.py")), ids=lambda path: path.stem)
def test_a_method_is_short_and_names_no_backbone_or_track(path):
    code = path.read_text(encoding="utf-8").lower()
    forbidden = (*BACKBONES, "backbones", "tracks", '"grounding"', '"retrieval"')
    assert not [word for word in forbidden if word in code]
    assert len(code.splitlines()) <= 120


def test_the_top_of_the_package_holds_only_what_is_public():
    modules = {path.stem for path in catalog.PACKAGE.glob("*.py")}
    assert modules == {"__init__", "__main__", "api", "errors", "settings"}


def test_every_file_that_is_not_code_goes_into_the_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    patterns = project["tool"]["setuptools"]["package-data"]["*"]
    files = [*catalog.PACKAGE.rglob("[!.]*.*"), *catalog.METHODS.rglob("[!.]*.*")]
    data_files = [path for path in files if path.suffix not in {".py", ".pyc"}]
    assert data_files
    assert [path for path in data_files if not any(map(path.match, patterns))] == []


def test_every_folder_of_tests_mirrors_a_package():
    tested = {path.parent.name for path in Path(ROOT, "tests").glob("*/test_*.py")}
    packages = {path.parent.name for path in catalog.PACKAGE.glob("*/__init__.py")}
    assert tested - packages == {"methods", "parity"}


@pytest.mark.parametrize(
    "words",
    [
        ["report", STORED / "owlvit-lpi_p", "--out", "report"],
        ["check", STORED / "owlvit-lpi_p", "--against", STORED / "owlvit-lpi_p"],
        ["data", "inspect", "--suite", "tiny"],
    ],
    ids=["report", "check", "data"],
)
def test_commands_that_need_no_model_import_no_torch(words):
    command = [sys.executable, "-X", "importtime", "-m", "benchmark", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "benchmark.cli.commands" in imported
    assert "torch" not in imported
