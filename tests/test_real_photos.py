"""Pretrained models on real photos, against results from their libraries' own pipelines."""

from pathlib import Path

import pytest

from tests.support.commands import rows, run

EXPECTED = Path(__file__).parent / "expected"


def zero_shot(data, out="run", **flags):
    return run({"method": "zero_shot", "data": data, "precision": "fp32"} | flags, out)


def pooled(folder):
    return [float(row["pooled"]) for row in rows(folder / "summary.csv")]


@pytest.mark.parametrize("name", ["refcoco", pytest.param("coco", marks=pytest.mark.slow)])
def test_owlvit(samples, name):
    flags = {"data": samples / f"{name}-sample", "suite": "refcoco", "backbone": "owlvit"}
    recall = rows((folder := zero_shot(**flags)) / "recall.csv")
    last = {(r["task"], r["k"]): r for r in recall if r["stage"] == recall[-1]["stage"]}
    expected = rows(EXPECTED / f"owlvit_{name}_sample.csv")
    assert len(last) == 3 * len(expected)
    for task in expected:
        for k in ("1", "5", "10"):
            row = last[task["task"], k]
            assert row["queries"] == task["queries"]
            assert (
                abs(
                    round(float(row["recall"]) * int(row["queries"]) / 100)
                    - int(task[f"hits_at_{k}"])
                )
                <= 1
            )
    if name == "coco":
        assert pooled(zero_shot(**flags, out="auto", precision="auto")) == pytest.approx(
            pooled(folder), abs=1.5
        )


@pytest.mark.slow
def test_owlvit_on_refcoco_small(samples):
    folder = zero_shot(samples / "small/refcoco", suite="refcoco-small")
    (at_one,) = (row for row in rows(folder / "summary.csv") if row["k"] == "1")
    assert float(at_one["final"]) == pytest.approx(34.6, abs=0.6)


@pytest.mark.slow
def test_siglip(samples):
    flags = {"data": samples / "coco-sample", "suite": "coco", "backbone": "siglip"}
    summary = rows((folder := zero_shot(**flags)) / "summary.csv")
    for actual, expected in zip(summary, rows(EXPECTED / "siglip_coco_sample.csv"), strict=True):
        assert (actual["direction"], actual["k"]) == (expected["direction"], expected["k"])
        for column in ("final", "average", "forgetting"):
            assert float(actual[column]) == pytest.approx(float(expected[column]), abs=0.6)
    assert pooled(zero_shot(**flags, out="auto", precision="auto")) == pytest.approx(
        pooled(folder), abs=1.5
    )


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "folder"), [("domains", "domains"), ("coco-small", "coco")])
def test_clip(samples, suite, folder):
    summary = rows(zero_shot(samples / "small" / folder, suite=suite) / "summary.csv")
    expected_rows = rows(EXPECTED / f"clip_{suite.replace('-', '_')}.csv")
    for actual, expected in zip(summary, expected_rows, strict=True):
        assert (actual["direction"], actual["k"]) == (expected["direction"], expected["k"])
        for column in ("final", "average", "forgetting"):
            assert float(actual[column]) == pytest.approx(float(expected[column]), abs=0.6)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["standard", "paper"])
@pytest.mark.parametrize("cap", [2, "null"])
def test_lpi_p_runs_on_seeded_glip(samples, glip_weights, recipe, cap):
    flags = {
        "method": "lpi_p",
        "suite": "refcoco",
        "data": samples / "coco-sample",
        "recipe": recipe,
    }
    sizes = {"tasks": 2, "epochs": 1, "dataset.train_cap": cap, "dataset.test_cap": cap}
    folder = run(flags | sizes | {"weights": glip_weights()})
    assert {row["loss"] for row in rows(folder / "losses.csv")} == {
        "token",
        "box",
        "centerness",
        "alignment",
        "task",
    }
    assert len(rows(folder / "recall.csv")) == 9
