"""The committed runs and tables, against today's code."""

from pathlib import Path

import pytest

from benchmark.config.classes import method_class
from benchmark.config.user_code import class_digest
from benchmark.reports.comparisons import comparisons, find_runs
from benchmark.reports.qualitative import grids
from benchmark.runs.identity import RESULTS_VERSION, identify
from benchmark.sweeps.grid import read_sweep
from tests.support.commands import call

RESULTS = Path(__file__).parents[2] / "results"


def test_the_examples_show_every_method_and_the_supplements_first():
    (comparison,) = comparisons(find_runs([RESULTS / "published/demo"]))
    titles = [
        [axes.get_title() for axes in chart.figure.axes if axes.get_title()][1:]
        for chart in grids(comparison, ("test", "box"))
    ]
    assert titles[0] == ["OWL-ViT zero-shot", "S-Prompts", "MaPLe", "LPI-P"]
    assert sorted(titles[0] + titles[1]) == sorted(variant.label for variant in comparison.main)


@pytest.mark.slow
def test_the_published_runs_have_todays_settings_and_method_sources():
    stored = [run.identity for run in find_runs([RESULTS / "published"])]
    if stored[0]["results_version"] < RESULTS_VERSION:
        pytest.xfail("The published runs are an earlier release's. `make results` renews them.")
    jobs = read_sweep(RESULTS / "grid.yaml", {"precision": stored[0]["precision"]})
    assert len(jobs) == len(stored)
    for name, settings in jobs:
        today = identify(settings, {"method source": class_digest(method_class(settings.method))})
        assert any(today.items() <= identity.items() for identity in stored), name


@pytest.mark.slow
def test_the_committed_tables_follow_from_the_published_runs():
    assert call("report", RESULTS / "published", out="report")[0] == 0
    made = {path.name: path.read_bytes() for path in Path("report/tables").glob("*.md")}
    assert made
    assert made == {name: (RESULTS / "tables" / name).read_bytes() for name in made}
