"""The committed runs and tables, against today's code. CONTRIBUTING.md says how to renew them."""

from pathlib import Path

import pytest

from benchmark.config import yaml_files
from benchmark.config.classes import method_class
from benchmark.config.ignored import ignored_settings
from benchmark.config.layer import Layer
from benchmark.config.resolve import resolve
from benchmark.engine.launch import Launch
from benchmark.reports.comparisons import find_runs
from benchmark.runs.identity import differences, identify, source_digests
from benchmark.sweeps.grid import read_sweep
from tests.support.commands import call

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"
# These depend on the data or on the machine, and so cannot be read from the grid.
NOT_IN_THE_GRID = (
    *("precision", "task order"),
    *("digest.weights", "digest.train data", "digest.test data", "digest.retention set"),
)


@pytest.fixture(scope="module")
def published():
    return find_runs([RESULTS / "published"])


def of_the_grid(identity):
    return {name: value for name, value in identity.items() if not name.startswith(NOT_IN_THE_GRID)}


def test_the_runs_on_real_data_are_those_of_todays_grid_and_code(published):
    jobs = read_sweep(RESULTS / "grid.yaml", {})
    assert len(jobs) == len(published)
    on_real_data = [job for job in jobs if job.settings.dataset.source != "scenes"]
    assert on_real_data
    for name, settings in on_real_data:
        ignored = ignored_settings(settings, method_class(settings.method))
        today = of_the_grid(identify(settings, source_digests(settings)))
        stored = (of_the_grid(run.identity) for run in published)
        nearest = min((differences(identity, today, ignored) for identity in stored), key=len)
        assert not nearest, f"The published run of {name} is out of date."


@pytest.mark.parametrize(
    ("suite", "folder"),
    [("domains", "domains"), ("coco-small", "coco"), ("refcoco-small", "refcoco")],
)
def test_a_users_run_has_the_published_data_and_weights(published, samples, suite, folder):
    data = str(samples / "small" / folder)
    settings = resolve({"method": "lpi_p", "suite": suite, "data": data})
    identity = Launch(settings).folder.identity
    runs = [run for run in published if run.provenance.suite == suite]
    for name in ("digest.train data", "digest.test data", "digest.weights"):
        assert {run.identity.get(name) for run in runs} - {None} == {identity[name]}


@pytest.mark.parametrize(("backbone", "suite"), [("clip", "domains"), ("owlvit", "refcoco-small")])
def test_the_tuned_settings_are_the_defaults(backbone, suite):
    tuned = RESULTS / "tuned.yaml"
    for method in yaml_files.read(tuned)["per_backbone"][backbone]["per_method"]:
        flags = {"method": method, "suite": suite}
        assert resolve(flags, Layer.read(tuned)) == resolve(flags)


def test_the_committed_tables_follow_from_the_published_runs(monkeypatch):
    monkeypatch.setattr("benchmark.reports.report.rendered", lambda *_: (b"", b""))
    assert call("report", RESULTS / "published", table=RESULTS / "table.yaml", out="report")[0] == 0

    def tables(folder):
        return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.md")}

    assert tables(Path("report/tables")) == tables(RESULTS / "tables")
    figures = {path.name for path in Path("report/figures").glob("*.png")}
    assert figures == {path.name for path in (ROOT / "figures").iterdir()}


def test_the_readme_has_the_published_table():
    _, table = (RESULTS / "tables/table.md").read_text(encoding="utf-8").split("\n\n")
    assert table in (ROOT / "README.md").read_text(encoding="utf-8")


def test_what_is_published_is_small_and_holds_no_one_elses_data(published):
    assert all(run.is_pack for run in published)
    folders = RESULTS / "published", RESULTS / "tables", ROOT / "figures"
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert len(files) <= 500
    assert sum(path.stat().st_size for path in files) <= 15e6
