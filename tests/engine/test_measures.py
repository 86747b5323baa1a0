"""Backward transfer, transfer and the stale index, against direct computations."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmark import api
from benchmark.config.resolve import resolve
from benchmark.engine.launch import Launch
from benchmark.reports.scores import Scores
from benchmark.runs.metrics import backward_transfer, transfer
from tests.engine.test_method_state import stop_before_epoch
from tests.support.commands import call, results_of, rows, run

TASKS = ["food", "animal", "person"]
THREE = {"dataset.task_names": ",".join(TASKS), "eval.transfer": True}
NAN = np.nan


def test_the_formulas():
    recall = np.array([[50, NAN, NAN], [60, 40, NAN], [45, 42, 70]])
    assert backward_transfer(recall) == (-5 + 2) / 2
    assert np.isnan(backward_transfer(recall[:1, :1]))
    assert transfer(np.array([[NAN, 10, 20], [NAN, NAN, 40], [NAN, NAN, NAN]])) == (10 + 30) / 2


@pytest.mark.parametrize("backbone", ["siglip", "owlvit"])
def test_zero_shots_transfer_is_each_later_tasks_recall_alone(small, backbone):
    together = api.run(**small(backbone, "zero_shot", **THREE))
    alone = [
        api.run(**small(backbone, "zero_shot", **{"dataset.task_names": t})) for t in TASKS[1:]
    ]
    for key, by_k in together.summary.items():
        for k, columns in by_k.items():
            expected = np.mean([scores.summary[key][k]["final"] for scores in alone])
            assert columns["transfer"] == pytest.approx(expected)


def test_each_stage_ranks_future_tasks_and_keeps_its_own_images_with_its_own_weights(small):
    flags = small("siglip", "sequential", **THREE, **{"eval.stale_index": True, "train.rate": 0.5})
    launch = Launch(resolve(flags))
    scores = Scores(launch.run().folder)
    track, tests = launch.runner.track, launch.dataset.splits["test"]

    def embedded(stage, modality, task):
        learner = launch.runner.learner.afresh()
        learner.restore(scores.folder, TASKS[: stage + 1])
        inputs = [track.input_of(example, modality)[1] for example in tests[task]]
        return track.outputs(modality, inputs, learner.method.expert(TASKS[stage]))

    def text_ranks(tasks, images, texts):
        queries = {m: [e for task in tasks for e in tests[task]] for m in ("image", "text")}
        return track.rank_queries(queries, {"image": images, "text": texts})["text"]["rank"]

    untrained = text_ranks(["person"], *(embedded(1, m, "person") for m in ("image", "text")))
    assert scores.outcome(1, "test", "t2i", "transfer_rank").tolist() == untrained.tolist()

    index = torch.cat([embedded(stage, "image", task) for stage, task in enumerate(TASKS)])
    stale = text_ranks(TASKS, index, torch.cat([embedded(2, "text", task) for task in TASKS]))
    assert scores.outcome(2, "test", "t2i", "stale_rank").tolist() == stale.tolist()
    assert stale.tolist() != scores.outcome(2, "test", "t2i", "rank").tolist()
    written = {(row["direction"], row["k"]): row for row in rows(scores.folder / "summary.csv")}
    expected = 100 * (stale <= 10).float().mean().item()
    assert float(written["t2i", "10"]["stale_index"]) == pytest.approx(expected, abs=1e-3)
    assert written["i2t", "10"]["stale_index"] == ""


def test_the_measures_resume_and_a_lost_index_is_left_empty(small, monkeypatch):
    flags = small("siglip", **THREE, **{"eval.stale_index": True})
    stop_before_epoch(2, flags, monkeypatch)
    assert Scores(Path("run")).summary["test", "t2i"][10]["transfer"] > 0
    shutil.copytree("run", "lost", ignore=shutil.ignore_patterns("resume"))
    assert results_of(run(flags)) == results_of(run(flags, "whole"))
    assert "stale index was lost" in call("run", **flags, out="lost")[2]
    assert {row["stale_index"] for row in rows(Path("lost/summary.csv"))} == {""}


def test_a_measure_takes_earlier_weights_and_makes_no_row_of_its_own(small, monkeypatch):
    monkeypatch.setattr("benchmark.reports.report.rendered", lambda *_: (b"", b""))
    plain = api.run(**small("siglip"))
    measured = api.run(**small("siglip", **{"eval.transfer": True}))
    assert measured.provenance.weights_from == str(plain.folder.absolute())
    api.report(measured, plain, out="report")
    (table,) = Path("report/tables").glob("*-t2i-transfer.csv")
    (row,) = rows(table)
    assert row["Method"] == "LPI-P"
    expected = measured.summary["test", "t2i"][1]["transfer"]
    assert float(row["Transfer mean"]) == pytest.approx(expected, abs=1e-4)
