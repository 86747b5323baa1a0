"""Every setting changes what a run computes, except where it is refused for having no effect."""

from pathlib import Path

import msgspec
import pytest
import torch

from benchmark import api
from benchmark.config import catalog, schema
from benchmark.config.classes import method_class
from benchmark.config.ignored import ignored_settings
from benchmark.config.layer import Layer
from benchmark.config.resolve import FIELDS, resolve
from benchmark.data.examples import Example, Text
from benchmark.data.photos import Photo
from benchmark.engine import launch
from benchmark.settings import MACHINE_SPECIFIC, Settings
from benchmark.tracks.ranks import MISS
from tests.support import formats, parts
from tests.support.commands import call, refusal, results_of
from tests.support.marks import slow_unless

# For each setting: a backbone, another value, and what else it needs in order to matter.
CHANGES = {
    "method": ("siglip", "lpi_m", {}),
    "backbone": ("siglip", "clip", {}),
    "recipe": ("siglip", "paper", {}),
    "router": ("siglip", "ridge", {}),
    "route_by": ("owlvit", "text", {}),
    "seed": ("siglip", 1, {}),
    "order": ("siglip", 1, {}),
    "tasks": ("siglip", 1, {}),
    "epochs": ("siglip", 2, {}),
    "batch_size": ("siglip", 3, {}),
    "precision": ("siglip", "bf16", {}),
    "dataset.task_names": ("siglip", "food,animal", {}),
    "dataset.related": ("siglip", "[]", {"dataset.task_names": "food,animal"}),
    "dataset.train_cap": ("siglip", 3, {}),
    "dataset.test_cap": ("siglip", 2, {}),
    "dataset.holdout": ("siglip", 0.5, {}),
    "dataset.seed": ("siglip", 1, {}),
    "dataset.clean_captions": ("clip", True, {"own": True}),
    "dataset.box_form": ("owlvit", "corners", {"own": True, "dataset.box_units": "percent"}),
    "dataset.box_units": ("owlvit", "percent", {"own": True}),
    "model.image_size": ("siglip", 64, {}),
    "model.filler_words": ("clip", 2, {"method": "zero_shot"}),
    "prompts.slots": ("siglip", 8, {}),
    "prompts.depth": ("siglip", 2, {}),
    "prompts.deep": ("siglip", False, {}),
    "prompts.image": ("siglip", "inserted", {}),
    "prompts.text": ("siglip", "inserted", {}),
    "prompts.keep_patches": ("siglip", False, {"method": "maple"}),
    "prompts.keep_words": ("siglip", False, {"method": "maple"}),
    "prompts.quiet": ("clip", False, {"method": "maple"}),
    "prompts.scale": ("siglip", "none", {}),
    "train.optimizer": ("siglip", "sgd", {}),
    "train.rate": ("siglip", 0.5, {}),
    "train.weight_decay": ("siglip", 0.5, {}),
    "train.clip_norm": ("siglip", None, {}),
    "train.decay_every": ("siglip", "epoch", {}),
    "train.warmup_steps": ("siglip", 5, {}),
    "train.loss_weight": ("siglip", 2, {}),
    "train.drop_last": ("siglip", True, {"batch_size": 3}),
    "train.one_text": ("siglip", True, {"own": True}),
    "train.mirror": ("siglip", True, {}),
    "train.crop": ("siglip", 0.5, {}),
    "train.mask_same_image": ("siglip", False, {"own": True}),
    "train.all_tasks": ("siglip", True, {"method": "sequential"}),
    "train.replay": ("siglip", 0.25, {}),
    "train.replay_equal": (
        "siglip",
        True,
        {"train.replay": 0.2, "dataset.task_names": "food,animal,person"},
    ),
    "eval.transfer": ("siglip", True, {}),
    "eval.stale_index": ("siglip", True, {}),
    "eval.match": ("siglip", "pair", {"own": True}),
}
# These say where things lie or how work is divided, and must change no result.
PLACES = {
    *MACHINE_SPECIFIC,
    "suite",
    "track",
    "weights",
    "data",
    "dataset.source",
    "train.micro_batch",
    "eval.batch_size",
}
TESTED_ELSEWHERE = {
    "dataset.smoke_test",  # reports/test_report.py
    "model.architecture",  # backbones/test_libraries.py
    "model.tokenizer",  # test_settings.py
    "model.annotated_spans",  # parity/
    "train.noise",  # test_training.py
    "train.reference",  # engine/test_other_data.py
    "eval.retention",  # engine/test_other_data.py
    "eval.overlap",  # below
}


def own_data(backbone):
    if not Path("data").exists():
        formats.save_photos(Path("data"))
    listed = [[*row[:4], 5, 5, 30, 30] for row in formats.table_rows()]
    listed[0][1] = listed[-4][1]  # Two test photos share a caption.
    track = "grounding" if backbone == "owlvit" else "retrieval"
    return {"suite": formats.own_suite(track), "data": formats.table(Path("data"), listed)}


def test_no_setting_is_left_out_here():
    assert FIELDS.keys() == CHANGES.keys() | PLACES | TESTED_ELSEWHERE


@pytest.mark.parametrize("name", CHANGES)
def test_a_setting_changes_the_results(small, name):
    backbone, value, needs = CHANGES[name]
    needs = dict(needs)
    needs |= own_data(backbone) if needs.pop("own", False) else {"dataset.test_cap": 3}
    usual = {"backbone": backbone} | needs
    before, after = (api.run(**small(**flags)).folder for flags in (usual, usual | {name: value}))
    assert results_of(before) != results_of(after)


def test_the_overlap_decides_a_hit(small):
    query = Example(Photo("a", (200, 200), "", "", False), Text("a"), "task", (18, 18, 100, 100))
    outputs = {"image": torch.tensor([[[0, 0, 0.5, 0.5, 1]]])}
    tracks = (parts.build(small("owlvit", **{"eval.overlap": o})).track for o in ("iou", "giou"))
    ranks = [
        track.rank_queries({"image": [query]}, outputs)["image"]["rank"].item() for track in tracks
    ]
    assert ranks == [1, MISS]


@pytest.mark.parametrize("backbone", slow_unless(["clip"], ["owlvit", "clip"]))
@pytest.mark.parametrize("method", catalog.entries("method"))
def test_what_is_called_ignored_changes_nothing(small, method, backbone):
    """All at once, past the resolving that would put them back."""
    usual = resolve(small(backbone, method, **{"dataset.train_cap": 4, "dataset.test_cap": 2}))
    others = {name: value for name, (_, value, _) in CHANGES.items()} | {
        "dataset.related": [],
        "dataset.box_form": "corners",
        "eval.overlap": "giou",
        "model.annotated_spans": True,
        "model.tokenizer": "other",
        "train.noise": True,
    }
    changed = {n: others[n] for n in ignored_settings(usual, method_class(method)) if n in others}
    changed.pop("route_by", None)
    other = msgspec.convert(schema.nest(schema.flatten(usual) | changed), Settings)
    assert other != usual
    assert results_of(launch.run(other).folder) == results_of(launch.run(usual).folder)


@pytest.mark.parametrize(
    "flags",
    [
        {"train.crop": 0.5},
        {"method": "lora", "prompts.depth": 2},
        {"method": "s_prompts", "prompts.depth": 2},
        {"model.tokenizer": "other"},
        {"suite": "tiny-retrieval", "eval.overlap": "giou"},
        {"method": "sequential", "router": "ridge"},
        {"method": "zero_shot", "train.rate": 1},
        {"options.fusion": "none", "options.fusion_rank": 2},
        {"suite": "coco", "dataset.seed": 1},
    ],
)
def test_a_setting_without_effect_is_refused_as_a_flag_and_makes_no_run_in_a_file(flags):
    *_, (name, value) = flags.items()
    usual = {"method": "lpi_p"} | {n: v for n, v in flags.items() if n != name}
    assert f"--{name} has no effect" in refusal("run", **usual | flags)
    assert resolve(usual, Layer({name: value}, "", Path())) == resolve(usual)
    Path("grid.yaml").write_text(f"grid: [{{order: null}}, {{{name}: {value}}}]")
    assert call("sweep", "grid.yaml", "--dry-run", **usual)[1].endswith("1 runs\n")


def test_a_subclass_is_not_taken_to_ignore_what_its_parent_does():
    Path("mine.py").write_text("from methods.lora import Lora\nclass Mine(Lora): pass")
    assert resolve({"method": "mine.py", "prompts.depth": 2}).prompts.depth == 2
