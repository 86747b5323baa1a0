"""Every trained method on pretrained weights, against the committed baselines.

After a deliberate change, `python -m tests.test_regression [METHOD...]` writes the baselines again.
If results moved under the same settings, it first asks for a higher `RESULTS_VERSION`.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from benchmark import api
from benchmark.backbones.base import Backbone
from benchmark.runs.identity import RESULTS_VERSION, differences
from benchmark.runs.results import read_provenance
from tests.support.commands import call, rows
from tests.support.marks import slow_unless
from tests.support.parts import TRAINED_METHODS

BASELINES = Path(__file__).parent / "baselines"
SUITES = ("tiny", "tiny-retrieval")
# Between them these take every way into a pretrained model but its own weights.
QUICK = {
    "tiny": ("lpi_p", "lpi_plus"),
    "tiny-retrieval": ("lpi_p", "maple", "l2p", "diki", "lpi_plus"),
}


def fresh(suite, method, cache, out="run", **more):
    flags = {"suite": suite, "precision": "fp32", "device": "cpu", "cache": cache, "out": out}
    return api.run(method, **flags, **more).folder


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("features")


@pytest.mark.parametrize(
    ("suite", "method"),
    [
        pytest.param(suite, method, marks=() if method in QUICK[suite] else pytest.mark.slow)
        for suite in SUITES
        for method in TRAINED_METHODS
    ],
)
def test_nothing_has_moved(suite, method, cache):
    folder, baseline = fresh(suite, method, cache), BASELINES / suite / method
    status, out, _ = call("check", folder, against=baseline)
    assert status == 0, out
    assert read_provenance(baseline).identity["results_version"] == RESULTS_VERSION
    assert read_provenance(folder).weights_revision


def test_recall_on_the_tiny_suites_has_room_to_move():
    for suite in SUITES:
        summaries = [rows(path) for path in BASELINES.glob(f"{suite}/*/summary.csv")]
        finals = [
            float(row["final"]) for summary in summaries for row in summary if row["k"] == "1"
        ]
        assert 0 < min(finals) < max(finals) < 100


@pytest.mark.slow
@pytest.mark.parametrize("method", TRAINED_METHODS)
@pytest.mark.parametrize("suite", SUITES)
def test_the_baselines_hold_with_other_kernels(suite, method, tmp_path, monkeypatch):
    monkeypatch.setattr("benchmark.compute.cpu_kernels.available", lambda dtype: False)
    status, out, _ = call(
        "check", fresh(suite, method, tmp_path / "cache"), against=BASELINES / suite / method
    )
    assert status == 0, out


@pytest.mark.parametrize(
    "broken",
    slow_unless(["fusion off"], ["fusion off", "deep prompts dropped", "routing shuffled"]),
)
@pytest.mark.parametrize("suite", [pytest.param(SUITES[0], marks=pytest.mark.slow), SUITES[1]])
def test_a_broken_method_is_caught(suite, broken, cache, monkeypatch):
    if broken == "fusion off":
        monkeypatch.setattr(Backbone, "_fuse", lambda self, streams, *_: streams)
    elif broken == "routing shuffled":
        monkeypatch.setattr(
            "benchmark.routing.kmeans.NearestCentre.route",
            lambda self, rows: torch.arange(len(rows)) % len(self.keys),
        )
    folder = fresh(suite, "lpi_p", cache, **{"prompts.deep": broken != "deep prompts dropped"})
    status, out, _ = call("check", folder, against=BASELINES / suite / "lpi_p")
    assert status == 1
    assert "scores, split test" in out


def test_a_moved_or_missing_cell_is_named():
    path = Path(shutil.copytree(BASELINES / "tiny/maple", "copy"), "recall.csv")
    header, first, _, *rest = path.read_text().splitlines()
    path.write_text("\n".join([header, ",".join([*first.split(",")[:5], "12.3", "10"]), *rest, ""]))
    status, out, _ = call("check", "copy", against=BASELINES / "tiny/maple")
    moved, missing, _ = out.splitlines()
    assert status == 1
    assert moved.startswith("recall.csv, split test, direction box, stage 0, task vehicle, k 1: ")
    assert moved.endswith("-> 12.3")
    assert missing.endswith("-> absent")


def write_baseline(folder, baseline):
    if baseline.exists():
        changes = differences(read_provenance(baseline).identity, read_provenance(folder).identity)
        if not changes and call("check", folder, against=baseline)[0]:
            raise SystemExit(f"The results of {baseline} moved. Raise RESULTS_VERSION first.")
        shutil.rmtree(baseline)
    unused = shutil.ignore_patterns(".*", "weights", "thumbnails", "timing.csv")
    shutil.copytree(folder, baseline, ignore=unused)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for suite in SUITES:
            for method in sys.argv[1:] or TRAINED_METHODS:
                folder = fresh(suite, method, scratch, Path(scratch, suite, method))
                write_baseline(folder, BASELINES / suite / method)
                shutil.rmtree(folder)
