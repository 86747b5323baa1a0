"""The manual's router, put where the manual says."""

import shutil
from pathlib import Path

import pytest

import benchmark.routing
from benchmark.config import catalog
from tests.support.commands import call, rows, run

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/nearest_mean.py"


def test_the_manual_shows_the_example_as_it_is():
    manual = (ROOT / "docs/adding-a-router.md").read_text(encoding="utf-8")
    assert EXAMPLE.read_text(encoding="utf-8") in manual


def test_a_file_in_the_folder_is_a_router(small, tmp_path, monkeypatch):
    monkeypatch.setattr("benchmark.reports.report.rendered", lambda *_: (b"", b""))
    folder = tmp_path / "routing"
    folder.mkdir()
    shutil.copy(EXAMPLE, folder)
    shutil.copy(catalog.find("router", "kmeans"), folder)
    monkeypatch.setitem(catalog._FOLDERS, "router", (folder, "*.py"))
    monkeypatch.setattr(benchmark.routing, "__path__", [*benchmark.routing.__path__, str(folder)])
    assert "The task whose mean feature is nearest" in call("list")[1]
    routing = rows(run(small("siglip", router="nearest_mean")) / "routing.csv")
    assert {row["accuracy"] for row in routing if row["stage"] == "0"} == {"100"}
    assert {row["modality"] for row in routing} == {"image", "text"}
    assert call("report", "run", out="report")[0] == 0
    (table,) = Path("report/tables").glob("*-i2t-routers.csv")
    (reported,) = rows(table)
    last = [float(r["accuracy"]) for r in routing if (r["stage"], r["modality"]) == ("1", "image")]
    assert reported["Router"] == "nearest_mean"
    assert float(reported["Routed right mean"]) == pytest.approx(sum(last) / 2, abs=1e-4)
