import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.covariance import oas
from sklearn.linear_model import RidgeClassifier

from benchmark.config.classes import router_class
from benchmark.engine.runner import Runner
from benchmark.engine.training import Trainer
from benchmark.runs.results import Results
from tests.support import formats
from tests.support.commands import call, refusal, results_of, rows, run

_SIZES = st.lists(st.integers(2, 30), min_size=3, max_size=5)


def fitted(name, tasks, modality="image"):
    router = router_class(name)(modality, 0)
    for features in tasks:
        router.keys.append(router.fit(features, None))
    return router


def clusters(sizes, width):
    torch.manual_seed(sum(sizes))
    tasks = [F.normalize(torch.randn(width) + torch.randn(size, width)) for size in sizes]
    return tasks, F.normalize(torch.randn(50, width))


def test_the_nearest_key_is_nearest_in_l1():
    router = fitted("kmeans", [torch.tensor([[2.0, 2], [9, 9]]), torch.tensor([[3.0, 0]])])
    assert router.route(torch.tensor([[0.0, 0], [8, 8]])).tolist() == [1, 0]


@pytest.mark.parametrize(("distinct", "copies", "keys"), [(1, 1, 1), (3, 4, 3), (30, 1, 5)])
def test_five_keys_or_one_a_distinct_item(distinct, copies, keys):
    assert len(fitted("kmeans", [torch.eye(30)[:distinct].repeat(copies, 1)]).keys[0]) == keys


@given(_SIZES, st.integers(2, 40))
def test_ridge_is_scikit_learns_on_all_the_data_in_any_order(sizes, width):
    tasks, queries = clusters(sizes, width)
    data = torch.cat(tasks).double().numpy()
    ridge = RidgeClassifier(len(data) * data.var(0).mean())
    expected = ridge.fit(data, np.repeat(range(len(sizes)), sizes)).predict(queries.double())
    assert fitted("ridge", tasks).route(queries).tolist() == expected.tolist()
    backwards = fitted("ridge", tasks[::-1]).route(queries)
    assert (len(tasks) - 1 - backwards).tolist() == expected.tolist()


@given(_SIZES, st.integers(2, 40))
def test_gaussian_is_the_nearest_mean_under_scikit_learns_shrunk_covariance(sizes, width):
    tasks, queries = clusters(sizes, width)
    centred = torch.cat([task - task.mean(0) for task in tasks]).double().numpy()
    precision = torch.from_numpy(oas(centred, assume_centered=True)[0]).inverse()
    offsets = (queries[:, None] - torch.stack([task.mean(0) for task in tasks])).double()
    expected = (offsets @ precision * offsets).sum(-1).argmin(1)
    assert fitted("gaussian", tasks).route(queries).equal(expected)


@pytest.mark.parametrize("name", ["kmeans", "gaussian", "ridge"])
def test_tasks_of_one_item(name):
    assert fitted(name, torch.eye(3).split(1)).route(torch.eye(3)).tolist() == [0, 1, 2]


def test_random_routes_are_even_and_apart_for_images_and_texts():
    images, texts = (
        fitted("random", [torch.ones(1, 1)] * 4, modality).route(torch.ones(4000, 1))
        for modality in ("image", "text")
    )
    assert images.bincount().tolist() == pytest.approx([1000] * 4, rel=0.1)
    assert (images == texts).sum().item() == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize("backbone", ["owlvit", "siglip"])
def test_another_router_needs_no_training_and_gives_the_same_run(small, backbone, monkeypatch):
    flags = small(backbone)
    trained = results_of(run(flags | {"router": "ridge"}, "trained"))
    assert call("run", **flags)[0] == 0
    (first,) = Path("results/runs").glob("*/*")
    monkeypatch.delattr(Trainer, "run_epoch")
    assert results_of(run(flags | {"router": "ridge", "trained": first}, "named")) == trained
    assert "Taking the trained weights" in call("run", **flags, router="Ridge")[2]
    assert results_of(next(p for p in first.parent.iterdir() if p != first)) == trained
    assert "seed was 0, not 1" in refusal("run", **flags, seed=1, trained=first)


@pytest.mark.parametrize(
    ("method", "router"),
    [("lora", "gaussian"), ("dual_prompt", "learned"), ("l2p", "kmeans"), ("joint", "kmeans")],
)
def test_sums_and_shared_weights_survive_an_interruption(small, method, router, monkeypatch):
    flags = small("siglip", method, router=router, **{"dataset.task_names": "vehicle,food,animal"})
    whole = results_of(run(flags, "whole"))

    def stop_at_the_last_task(self, stage):
        if stage == 2:
            raise KeyboardInterrupt
        evaluate(self, stage)

    with monkeypatch.context() as patched:
        evaluate = Runner._evaluate
        patched.setattr(Runner, "_evaluate", stop_at_the_last_task)
        assert call("run", **flags, out="run")[0] == 130
    shutil.copytree("run", "bare", ignore=shutil.ignore_patterns("resume"))
    assert results_of(run(flags)) == whole
    bare = results_of(run(flags, "bare"))  # Its other batches change the scores' last bits.
    assert all(bare[name] == whole[name] for name in ("routing.csv", "losses.csv"))


def test_the_oracle_is_always_right_and_is_marked(small):
    flags = small("siglip", "s_prompts")
    for router in ("kmeans", "oracle", "random"):
        folder = run(flags | {"router": router}, f"runs/{router}")
        right = {float(row["accuracy"]) for row in rows(folder / "routing.csv")} == {100}
        assert right or router != "oracle"
        assert ("true task" in Results(folder).provenance.label) == (router == "oracle")
    assert call("report", "runs", out="report")[0] == 0
    (table,) = Path("report/tables").glob("*i2t-s_prompts-router.md")
    (line,) = (line for line in table.read_text().splitlines() if "oracle" in line)
    assert "oracle, given the true task" in line
    assert "**" not in line


def test_only_the_text_can_route_two_tasks_of_one_photo(small):
    root = Path.cwd()
    formats.save_photos(root)
    table = [
        [item.path(), words, task, item.split, *item.box]
        for item in formats.ITEMS
        for task, words in {"animal": "dog", "vehicle": "big bus"}.items()
    ]
    own = {"suite": formats.own_suite("grounding"), "data": formats.table(root, table)}
    flags = small("owlvit", "s_prompts", router="ridge", epochs=1, **own)

    def accuracy(route_by, **more):
        folder = run(flags | {"route_by": route_by} | more, route_by)
        return np.mean([float(row["accuracy"]) for row in rows(folder / "routing.csv")[1:]])

    assert accuracy("image") == 50
    assert accuracy("text", trained="image") == accuracy("both", trained="image") == 100


def test_a_run_without_weights_is_refused_before_anything_is_written(small):
    shutil.rmtree(run(flags := small("siglip", "s_prompts")) / "weights")
    assert "holds no weights" in refusal("run", **flags, router="ridge", trained="run")
    assert not Path("results").exists()


def test_mistakes(small):
    assert "for grounding" in refusal("run", **small("siglip", route_by="both"))
    assert "images only" in refusal("run", **small("owlvit", "dual_prompt", route_by="both"))
    assert "Did you mean 'ridge'?" in refusal("run", **small("siglip", router="rigde"))
    assert "LPI-P has none" in refusal("run", **small("siglip", router="learned"))
    assert "one per task" in refusal("run", **small("siglip", **{"train.all_tasks": True}))
