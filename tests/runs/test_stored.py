"""Run folders of format 1, as the released code wrote them, with what that code predicted.

They are never written again: a later release must open them as they are.
"""

import json
from pathlib import Path

import pytest

from benchmark.config.layer import Layer
from benchmark.config.resolve import resolve
from benchmark.runs.identity import differences
from benchmark.runs.results import read_provenance
from tests.support.commands import call, rows, run

STORED = Path(__file__).parents[1] / "stored"
PREDICTIONS = json.loads((STORED / "predictions.json").read_bytes())


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_stored_run_predicts_as_it_did(name):
    images = sorted((STORED / name).glob("thumbnails/*"))[: 1 if "owlvit" in name else 3]
    text = "The dog's red car, left"
    status, out, err = call(
        "predict", STORED / name, "--image", *images, text=text, precision="fp32"
    )
    assert status == 0, err
    answer = json.loads(out)
    scores = [found["score"] for found in answer.get("boxes") or answer["images"]]
    assert answer["task"] == PREDICTIONS[name]["task"]
    assert scores[:3] == pytest.approx(PREDICTIONS[name]["scores"], abs=2e-4)


def test_the_stored_runs_report_their_own_scores():
    assert call("report", STORED, out="report")[0] == 0
    reported = [row for path in Path("report/tables").glob("*-results.csv") for row in rows(path)]
    stored = [row for path in STORED.glob("*/summary.csv") for row in rows(path) if row["k"] == "1"]
    assert sorted(row["R@1 mean"] for row in reported) == sorted(row["final"] for row in stored)


def test_a_saved_config_takes_nothing_from_todays_defaults():
    settings = resolve({}, Layer.read(STORED / "clip-lpi_p/config.yaml"))
    assert (settings.eval.match, settings.prompts.quiet) == ("pair", False)
    assert (settings.train.warmup_steps, settings.options["start"]) == (0, "random")


@pytest.mark.parametrize(
    "name", [pytest.param("owlvit-lpi_p", marks=pytest.mark.slow), "clip-lpi_p"]
)
def test_stored_weights_take_another_router_and_stay_their_releases(name):
    stored = STORED / name
    flags = {"config": stored / "config.yaml", "trained": stored, "precision": "fp32"}
    assert call("check", run(flags), against=stored)[0] == 0
    rerouted = read_provenance(run(flags | {"router": "ridge"}, out="ridge"))
    assert differences(read_provenance(stored).identity, rerouted.identity) == [
        "router was kmeans, not ridge"
    ]
