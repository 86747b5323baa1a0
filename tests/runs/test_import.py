import json
from pathlib import Path

import pytest

from tests.support.commands import call, refusal, rows

EXPECTED = Path(__file__).parents[1] / "expected"


@pytest.mark.parametrize("name", ["no_interaction", "no_layer_alignment"])
def test_the_authors_runs_give_the_expected_metrics(name):
    assert call("import", EXPECTED / f"authors-runs/{name}.json", out="run")[0] == 0
    for actual, expected in zip(
        rows(Path("run/summary.csv")), rows(EXPECTED / f"authors_{name}.csv"), strict=True
    ):
        for column in ("k", "final", "average", "forgetting"):
            assert float(actual[column]) == pytest.approx(float(expected[column]), abs=0.01)


def test_imported_runs_are_reported_side_by_side():
    for path in EXPECTED.glob("authors-runs/*"):
        call("import", path, out=f"runs/{path.stem}")
    assert call("report", "runs", out="report")[0] == 0
    (table,) = Path("report/tables").glob("*-results.md")
    assert "| no\\_interaction | 1 | **28.6** |" in table.read_text(encoding="utf-8")


def imported(content):
    Path("theirs.json").write_text(json.dumps(content))
    return call("import", "theirs.json", out="run")


def test_retrieval_is_in_percent_and_the_current_task_alone_gives_no_forgetting():
    assert (
        imported(
            {stage: {"mscoco": {"t2i": {stage: [40 + 10 * stage, 80, 90]}}} for stage in (0, 1)}
        )[0]
        == 0
    )
    first = rows(Path("run/summary.csv"))[0]
    assert [first[name] for name in ("direction", "final", "average", "forgetting")] == [
        "t2i",
        "",
        "45",
        "",
    ]
    assert call("report", "run", out="report")[0] == 0


@pytest.mark.parametrize(
    "content",
    [
        {},
        [1],
        {0: {"refcoco": {"val": {0: [50, 60, 70]}}}},
        {0: {"refcoco": {"val": {1: [0, 0, 0]}}}},
    ],
)
def test_another_file_is_refused(content):
    status, _, err = imported(content)
    assert status == 2
    assert "theirs.json" in err


def test_an_import_overwrites_no_other_run():
    imported({0: {"refcoco": {"val": {0: [0, 0, 0]}}}})
    assert "different run" in refusal(
        "import", EXPECTED / "authors-runs/no_interaction.json", out="run"
    )
