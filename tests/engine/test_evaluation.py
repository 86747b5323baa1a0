import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmark.config.resolve import resolve
from benchmark.data.examples import Example, Text
from benchmark.data.photos import Photo
from benchmark.engine.evaluation import Evaluator
from benchmark.engine.features import Features
from benchmark.engine.memo import Memo
from benchmark.engine.query_set import Learned, QuerySet
from benchmark.engine.timing import Timing
from benchmark.reports.comparisons import comparisons, find_runs
from benchmark.routing.kmeans import NearestCentre
from benchmark.runs.results import Results
from benchmark.utils.storage import Cache
from tests.support import parts
from tests.support.commands import rows, run


@pytest.fixture(params=["owlvit", "siglip"])
def backbone(request):
    return request.param


class Bench:
    """Three untrained but distinct experts, with keys."""

    def __init__(self, flags):
        self.built = built = parts.build(flags | {"dataset.task_names": "vehicle,food,animal"})
        self.features = Features(built.backbone, built.dataset.splits, "", Cache(None))
        self.experts = [built.method.begin_task(task) for task in built.dataset.tasks]
        trained = built.dataset.splits["train"].values()
        self.keys = {
            m: [
                NearestCentre(m, 0).fit(self.features.for_examples("train", m, t), None)
                for t in trained
            ]
            for m in built.track.directions
        }
        self.tasks = list(built.dataset.splits["test"].values())

    def evaluate(self, stage=2, memo=None, tasks=None):
        test_set = QuerySet(self.built.track, "test", "test", tasks or self.tasks, self.features)
        routers = {m: NearestCentre(m, 0) for m in self.keys}
        for modality, router in routers.items():
            router.keys = self.keys[modality][: stage + 1]
        learned = Learned(self.experts[: stage + 1], routers, memo or Memo({}))
        return Evaluator(test_set, 3).evaluate(learned, Timing())


def test_remembered_evaluation_equals_a_fresh_one_and_repeats_no_work(small, backbone, monkeypatch):
    bench, memo, seen = Bench(small(backbone)), Memo({}), []
    fresh = [bench.evaluate(stage) for stage in range(3)]
    outputs = bench.built.track.outputs

    def recording(modality, inputs, expert, features):
        seen.extend((item, id(expert)) for item in inputs)
        return outputs(modality, inputs, expert, features)

    monkeypatch.setattr(bench.built.track, "outputs", recording)
    assert_close([bench.evaluate(stage, memo) for stage in range(3)], fresh, atol=1e-3, rtol=0)
    assert len(seen) == len(set(seen)) > 30

    next(bench.experts[0].parameters()).data += 1
    changed = bench.evaluate(2, memo)
    assert_close(changed, bench.evaluate(2), atol=1e-3, rtol=0)
    assert any(
        not changed[name].allclose(fresh[2][name], atol=1e-3) for name in changed if "score" in name
    )


def test_a_querys_true_task_and_neighbours_change_neither_route_nor_result(small, backbone):
    bench = Bench(small(backbone))
    queries = [example for task in bench.tasks for example in task]
    order = torch.randperm(len(queries), generator=torch.manual_seed(0))
    relabelled = [[queries[row]._replace(task="?") for row in rows] for rows in order.chunk(3)]
    honest, shuffled = bench.evaluate(), bench.evaluate(tasks=relabelled)
    assert len(next(v for name, v in honest.items() if "route" in name).unique()) > 1
    for name in (name for name in honest if "true_task" not in name and "example" not in name):
        assert_close(shuffled[name], honest[name][order], atol=1e-3, rtol=0)


def test_batches_of_1_7_and_128_agree(small, backbone):
    folders = [
        run(small(backbone, **{"eval.batch_size": size}), f"run{size}") for size in (1, 7, 128)
    ]
    for name in ("recall.csv", "routing.csv"):
        assert len({(folder / name).read_text() for folder in folders}) == 1


def test_the_tables_follow_from_the_outcomes(small, backbone):
    folder = run(small(backbone))
    results = Results(folder)
    for row in rows(folder / "summary.csv"):
        key, k = (row["split"], row["direction"]), int(row["k"])
        hits = {n: 100.0 * (results.outcome(1, *key, n) <= k) for n in ("rank", "true_task_rank")}
        final = {
            n: np.mean([h[results.task_of[key] == t].mean() for t in (0, 1)])
            for n, h in hits.items()
        }
        first = 100 * np.mean(results.outcome(0, *key, "rank") <= k)
        expected = {
            "final": final["rank"],
            "pooled": hits["rank"].mean(),
            "routing_cost": final["true_task_rank"] - final["rank"],
            "forgetting": first - hits["rank"][results.task_of[key] == 0].mean(),
        }
        assert {name: float(row[name]) for name in expected} == pytest.approx(expected, abs=1e-5)


def test_features_are_computed_once_an_item_and_rebuilt_when_damaged(
    small, backbone, tmp_path, monkeypatch
):
    built, encoded = parts.build(small(backbone)), []
    examples = built.examples()
    splits = {"train": {"b": examples[:6], "a": examples[3:] * 2}}
    encode = built.backbone.encode
    monkeypatch.setattr(
        built.backbone, "encode", lambda m, x, *rest: encoded.append(len(x)) or encode(m, x, *rest)
    )

    def features(weights="w"):
        return Features(built.backbone, splits, weights, Cache("cache")).for_examples(
            "train", "image", examples
        )

    cold = features()
    assert features().equal(cold)
    assert sum(encoded) == len(examples)
    assert_close(
        cold, encode("image", built.backbone.pixels([e.picture.open() for e in examples]), None)
    )
    for path, damage in zip((tmp_path / "cache/features").iterdir(), (b"", b"\0" * 4), strict=True):
        path.write_bytes(path.read_bytes()[:-4] + damage)
    assert features().equal(cold)
    features("other weights")
    assert sum(encoded) == 3 * len(examples)


@pytest.mark.parametrize("size", [(4000, 50), (50, 4000)])
def test_boxes_come_back_in_the_images_own_pixels(small, size):
    truth = (size[0] / 2, 0, size[0] / 2, size[1] / 2)
    query = Example(Photo("a", size, "", "", False), Text("a"), "task", truth)
    found = torch.tensor([[[0, 0, 0.5, 0.5, 2], [0.5, 0, 1, 0.5, 1]]])
    judged = parts.build(small("owlvit")).track.rank_queries({"image": [query]}, {"image": found})[
        "image"
    ]
    assert judged["rank"].tolist() == [2]
    assert judged["boxes"][0, 1].tolist() == [size[0] / 2, 0, size[0], size[1] / 2]


@pytest.mark.parametrize(("recipe", "text_ranks"), [("standard", [1] * 4), ("paper", [1, 2, 2, 2])])
def test_equal_captions_and_copied_photos_match_by_content(small, recipe, text_ranks):
    """Two photos share a caption but for its case; two others are copies with their own."""
    listed = [("a", "1", "A  Dog"), ("b", "2", "a dog"), ("c", "3", "a cat"), ("d", "3", "kitten")]
    queries = [Example(Photo(n, (1, 1), d, "", False), Text(t), "task") for n, d, t in listed]
    outputs = {"image": torch.eye(3)[[0, 1, 2, 2]], "text": torch.eye(3)[[0, 0, 2, 2]]}
    outputs["image"][1, 0] = 0.5
    track = parts.build(small("siglip", recipe=recipe)).track
    judged = track.rank_queries({"image": queries, "text": queries}, outputs)
    assert judged["text"]["rank"].tolist() == text_ranks
    assert judged["image"]["rank"].tolist() == ([1] * 4 if recipe == "standard" else [2] * 4)


def test_runs_under_different_rules_share_no_table(small):
    folders = [
        run(small("siglip", "zero_shot", **{"eval.match": rule}), rule)
        for rule in ("content", "pair")
    ]
    titles = [comparison.title for comparison in comparisons(find_runs(folders))]
    assert ["only own pairs" in title for title in titles] == [False, True]
    assert resolve({"method": "zero_shot", "suite": "karpathy"}).eval.match == "pair"
