"""Data beside a stage's own: replayed examples, reference data and retention sets."""

import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from benchmark import api
from benchmark.config.resolve import resolve
from benchmark.data.dataset import Dataset
from benchmark.data.other_sets import retention_sets
from benchmark.engine.schedule import equal_shares, reservoir
from benchmark.errors import BenchmarkError
from benchmark.runs.results import Results
from benchmark.utils.storage import Cache
from tests.support import formats
from tests.support.commands import call, refusal, results_of, rows, run


def stream(sizes):
    return [[(task, number) for number in range(size)] for task, size in enumerate(sizes)]


@pytest.mark.parametrize("keep", [reservoir, equal_shares])
@given(st.lists(st.integers(1, 9), min_size=2, max_size=5), st.integers(1, 20), st.integers())
def test_a_buffer_is_full_and_never_gets_back_what_it_dropped(keep, sizes, capacity, seed):
    before, after = (keep(stream(s), capacity, random.Random(seed)) for s in (sizes[:-1], sizes))
    assert len(set(after)) == len(after) == min(capacity, sum(sizes))
    assert {item for item in after if item[0] < len(sizes) - 1} <= set(before)


def test_a_reservoir_favours_large_tasks_and_equal_shares_do_not():
    rng = random.Random(0)
    drawn = Counter(task for _ in range(500) for task, _ in reservoir(stream([10, 30]), 4, rng))
    assert drawn[0] == pytest.approx(500, abs=60)
    assert Counter(task for task, _ in equal_shares(stream([10, 30]), 4, rng)) == {0: 2, 1: 2}


def test_replay_lengthens_epochs_and_stays_out_of_the_routing_keys(small):
    plain, replayed = (run(small("siglip", **{"train.replay": s}), f"run{s}") for s in (None, 0.25))
    assert Results(replayed).timing()["train"][0] == Results(plain).timing()["train"][0] + 4
    ours, theirs = (load_file(f / "weights/task-01.safetensors") for f in (plain, replayed))
    assert ours["keys.image"].equal(theirs["keys.image"])
    provenances = [Results(folder).provenance for folder in (plain, replayed)]
    assert [provenance.marks for provenance in provenances] == [[], ["keeps examples"]]
    assert provenances[1].kept_bytes - provenances[0].kept_bytes > 4 * 96 * 96 * 3


def reference_table(seeds):
    Path("other").mkdir(exist_ok=True)
    for seed in seeds:
        formats.photo(seed).save(f"other/{seed}.jpg")
    lines = ["image,caption", *(f"{seed}.jpg,thing {seed}" for seed in seeds)]
    Path("other/table.csv").write_text("\n".join(lines))
    return "other"


@pytest.mark.parametrize("backbone", ["siglip", "owlvit"])
def test_zscl_distils_on_the_reference_table_and_is_marked_for_it(small, backbone):
    own = api.run(**small(backbone, "zscl"))
    first, second = (
        api.run(**small(backbone, "zscl", **{"train.reference": reference_table(seeds)}))
        for seeds in ([1, 2, 3], [1, 2, 4])
    )
    assert len({results_of(run.folder)["losses.csv"] for run in (own, first, second)}) == 3
    assert own.provenance.marks == ["trains the backbone"]
    assert first.provenance.marks == ["trains the backbone", "uses other data"]
    assert "has no effect" in refusal("run", **small(backbone, **{"train.reference": "other"}))


@pytest.fixture
def own_table():
    formats.save_photos(Path("data"))
    return formats.table(Path("data"))


def test_reference_data_may_share_no_photo_with_the_tasks(small, own_table):
    flags = small("siglip", "zscl", suite=formats.own_suite("retrieval"), data=own_table)
    table = reference_table([1, formats.ITEMS[0].id])
    message = refusal("run", **flags, **{"train.reference": table})
    assert (
        f"must share no photo with the tasks, unlike these of {Path(table).absolute()}" in message
    )


@pytest.mark.parametrize(("backbone", "track"), [("siglip", "retrieval"), ("owlvit", "grounding")])
def test_retention_is_recall_within_the_sets_own_items(small, own_table, backbone, track):
    kept = api.run(**small(backbone, "zero_shot", **{"eval.retention": own_table}))
    alone = api.run(**small(backbone, "zero_shot", suite=formats.own_suite(track), data=own_table))
    for (_, direction), by_k in alone.summary.items():
        for k, columns in by_k.items():
            assert kept.summary["test", direction][k]["retention"] == columns["pooled"]
    assert len(rows(kept.folder / "retention.csv")) == 3 * len(alone.summary)
    assert call("check", kept.folder, against=kept.folder)[0] == 0


def test_retention_is_routed_and_reported_by_set(small, own_table, monkeypatch):
    monkeypatch.setattr("benchmark.reports.report.rendered", lambda *_: (b"", b""))
    flags = {"eval.retention": own_table, "train.rate": 1}
    routed, told = (api.run(**small("siglip", router=r, **flags)) for r in ("kmeans", "oracle"))
    frozen = api.run(**small("siglip", "zero_shot", **{"eval.retention": own_table}))
    name = f"retention/{frozen.tables.retention[0].set}/t2i/retention_rank"
    ranks = [scores.outcomes(1)[name].tolist() for scores in (routed, told, frozen)]
    assert ranks[0] != ranks[1] == ranks[2]  # There is no true task to tell.
    assert "Retention: " in api.report(routed, frozen, out="report").read_text()


def test_domains_finds_coco_small_beside_its_data_or_goes_on_without(samples, capsys):
    def found(data, **more):
        flags = {"method": "zero_shot", "suite": "domains", "data": str(data), **more}
        return retention_sets(resolve(flags), Cache("cache"), Dataset([], [], {}, "", {}))

    small_caps = {"dataset.test_cap": 1}
    assert found(samples / "small/domains", **small_caps)["coco-small"].test_splits == ["test"]
    held_out = found(samples / "small/domains", **small_caps, **{"dataset.holdout": 0.5})
    assert held_out["coco-small"].test_splits == ["val"]
    Path("domains").mkdir()
    assert found("domains") == {}
    assert "Retention on coco-small is not measured: `data fetch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("suite", "name"), [("domains", "refcoco-small"), ("refcoco-small", "coco-small")]
)
def test_a_built_in_set_of_the_other_track_is_refused_for_retention(suite, name):
    settings = resolve({"method": "zero_shot", "suite": suite, "eval.retention": [name]})
    with pytest.raises(BenchmarkError, match=f"takes a table in place of {name}"):
        retention_sets(settings, Cache(None), Dataset([], [], {}, "", {}))
