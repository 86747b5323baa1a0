"""A damaged run gives its true numbers, or a message that names the file."""

import shutil
from pathlib import Path

import pytest

from tests.runs.test_stored import STORED
from tests.support.commands import call, refusal, rows

DAMAGE = {
    "missing": None,
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "a line short": lambda content: b"".join(content.splitlines(keepends=True)[:-1]),
    # An archive has no commas to speak of, so its signature is spoiled instead.
    "semicolons": lambda content: content.replace(b",", b";").replace(b"PK", b"P;"),
}
FILES = ["summary.csv", "recall.csv", "routing.csv", "queries.jsonl", "outcomes/stage-00.npz"]


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    monkeypatch.setattr("benchmark.reports.report.rendered", lambda *_: (b"", b""))


def damaged(name, damage, source=STORED / "siglip-lpi_p"):
    path = Path(shutil.copytree(source, "run"), name)
    if DAMAGE[damage]:
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    else:
        path.unlink()
    return path


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", FILES)
def test_report_derives_again_or_names_the_file_and_check_never_passes(name, damage):
    path = damaged(name, damage)
    status, _, err = call("report", "run", out="report")
    if name.endswith(".csv"):
        assert status == 0, err
        (row,) = rows(next(Path("report/tables").glob("*t2i-results.csv")))
        assert row["R@1 mean"] == rows(STORED / "siglip-lpi_p/summary.csv")[3]["final"]
    else:
        assert (status, str(path) in err) == (2, True)
    for baseline in ("run", STORED / "siglip-lpi_p"):
        status, out, err = call("check", "run", against=baseline)
        assert status != 0
        assert name in out + err


@pytest.mark.parametrize("name", ["summary.csv", "recall.csv"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_an_imported_runs_damaged_table_is_named(name, damage):
    call("import", STORED.parent / "expected/authors-runs/no_interaction.json", out="imported")
    damaged(name, damage, "imported")
    assert name in refusal("report", "run", out="report")


def test_runs_without_weights_timings_or_thumbnails():
    baselines = STORED.parent / "baselines/tiny"
    assert call("report", baselines / "maple", baselines / "lpi_m", out="report")[0] == 0
    image = min(STORED.glob("*/thumbnails/*"))
    assert "without its weights" in refusal("predict", baselines / "maple", image=image, text="a")
