import errno
import gc
import itertools
import json
import os
import shutil
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from benchmark.config import catalog
from benchmark.config.classes import method_class
from benchmark.config.resolve import resolve
from benchmark.config.user_code import class_digest
from benchmark.engine import launch
from benchmark.engine.launch import Launch
from benchmark.reports.comparisons import comparisons, find_runs
from benchmark.runs import identity
from benchmark.runs.results import Results
from benchmark.settings import RUNS
from benchmark.sweeps.attempt import Attempt
from benchmark.utils.storage import Cache, exclusively, file_digest, source_digest
from tests.support import formats
from tests.support.commands import call, refusal, results_of, rows, run

HEADERS = {
    "recall.csv": "split,direction,stage,task,k,recall,queries",
    "summary.csv": "split,direction,k,final,average,forgetting,pooled,routing_cost,"
    "backward_transfer,transfer,stale_index,retention",
    "routing.csv": "split,modality,stage,task,accuracy,queries",
    "timing.csv": "phase,items,seconds",
}


@pytest.mark.parametrize(
    ("backbone", "method"),
    # `verify-method`'s tests take every method through the other two backbones.
    [("owlvit", "lpi_p"), ("siglip", "lpi_p"), *(("clip", m) for m in catalog.entries("method"))],
)
def test_every_method_writes_a_whole_folder(small, backbone, method):
    status, out, _ = call("run", **small(backbone, method))
    assert status == 0
    assert "(generated data), standard recipe" in out
    (folder,) = Path("results/runs").glob(f"*/{method}-{backbone}-seed0-*")
    assert {name: (folder / name).read_text().partition("\n")[0] for name in HEADERS} == HEADERS
    assert list(folder.glob("thumbnails/*.jpg"))
    assert not (folder / "resume").exists()
    if method != "zero_shot":
        routed = method_class(method).per_task
        phases = {"train", "evaluate", *(("keys", "route") if routed else ())}
        assert phases <= {row["phase"] for row in rows(folder / "timing.csv")}
        stored = load_file(folder / "weights/task-01.safetensors")
        learned = sum(t.numel() for name, t in stored.items() if name.startswith("expert."))
        provenance = Results(folder).provenance
        assert learned >= max(provenance.trained_parameters.values()) > 0
        assert provenance.kept_bytes >= 4 * provenance.trained_parameters["vehicle"]
        assert ("keys.image" in stored) == routed


@pytest.mark.parametrize("backbone", ["owlvit", "siglip", "clip"])
def test_a_run_frees_its_model_at_once_so_that_a_sweep_does_not_pile_them_up(small, backbone):
    run(small(backbone), "imports")
    gc.disable()
    try:
        (launch := Launch(resolve(small(backbone)))).run()
        weights = [weakref.ref(p) for p in launch.runner.track.backbone.model.parameters()]
        del launch
        assert not [weight for weight in weights if weight() is not None]
    finally:
        gc.enable()


@pytest.mark.parametrize("backbone", ["owlvit", "clip"])
def test_a_seed_repeats_with_any_workers_and_cache_and_from_its_config(small, backbone):
    flags = small(backbone, recipe="paper", cache="cache")
    cold = results_of(run(flags | {"workers": 1}, "cold"))
    assert results_of(run(flags | {"workers": 3}, "warm")) == cold
    assert results_of(run({"config": "cold/config.yaml", "device": "cpu"}, "again")) == cold
    other = results_of(run(flags | {"seed": 1}, "other"))
    assert other["weights/task-00.safetensors"] != cold["weights/task-00.safetensors"]


def test_the_order_has_its_own_seed(small):
    def order(**more):
        folder = run(
            small("siglip", "zero_shot", **{"dataset.task_names": "null", "tasks": 3}, **more),
            str(more),
        )
        return json.loads((folder / "provenance.json").read_text())["tasks"]

    assert order() == ["appliance", "sports", "outdoor"]
    assert order(order=1) == order(order=1, seed=5) != order(order=2)


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_a_finished_run_is_not_repeated(small):
    before = snapshot(folder := run(small("siglip")))
    status, out, err = call("run", **small("siglip"), out=folder)
    assert (status, snapshot(folder)) == (0, before)
    assert "already finished" in err
    assert "R@10" in out


@pytest.mark.parametrize(
    "change", ["weights", "photo", "annotations", "precision", "setting", "source"]
)
def test_a_changed_input_never_meets_the_old_numbers(small, tmp_path, monkeypatch, change):
    formats.save_photos(root := tmp_path / "data")
    weights = Path(shutil.copytree(small("siglip")["weights"], "weights"))
    flags = small(
        "siglip", suite=formats.own_suite("retrieval"), data=formats.table(root), weights=weights
    )
    before = snapshot(folder := run(flags))
    if change == "weights":
        (weights / "preprocessor_config.json").write_text(
            '{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}'
        )
    elif change == "photo":
        formats.photo(1).save(root / formats.ITEMS[0].path())
    elif change == "annotations":
        formats.table(root, formats.table_rows()[1:])
    elif change == "source":
        names = ("lpi_p", "lpi_m", "_lpi_losses")
        sources = source_digest(catalog.METHODS / f"{name}.py" for name in names)
        assert class_digest(method_class("lpi_p")) == sources
        monkeypatch.setattr("benchmark.runs.identity.class_digest", lambda _: "edited")
    else:
        flags |= {"precision": "bf16"} if change == "precision" else {"options.rank": 2}
    assert "holds a different run" in refusal("run", **flags, out=folder)
    assert snapshot(folder) == before
    assert results_of(run(flags, "warm")) == results_of(run(flags | {"cache": "empty"}, "cold"))


def test_what_other_code_finished_is_kept_but_never_passed_off(small, monkeypatch):
    flags = small("siglip", "s_prompts")
    old = launch.run(resolve(flags)).folder
    before = snapshot(old)
    for module in ("engine.launch", "runs.identity", "runs.reuse"):
        monkeypatch.setattr(f"benchmark.{module}.code_digest", lambda: "edited")
    assert "another version of the benchmark's code" in refusal("run", **flags, out=old)
    new, again = (launch.run(resolve(flags)).folder for _ in range(2))
    assert old != new == again
    assert not Results(new).provenance.weights_from
    assert [run.folder for run in find_runs([old.parent])] == [new]
    assert Attempt()(resolve(flags), RUNS) == old
    assert snapshot(old) == before


def test_a_file_replaced_by_one_of_the_same_size_and_date_is_read_again():
    cache, path = Cache("cache"), Path("weights")
    for content in (b"old", b"new"):
        time.sleep(0.02)  # File times are no finer than the kernel's tick.
        path.write_bytes(content)
        os.utime(path, (0, 0))
        assert cache.file_digest(path) == file_digest(path)


def test_a_folder_with_other_files_is_left_alone(small, tmp_path):
    (tmp_path / "recall.csv").write_text("mine")
    assert "holds other files" in refusal("run", **small("siglip"), out=tmp_path)
    assert (tmp_path / "recall.csv").read_text() == "mine"


@pytest.mark.parametrize("failure", [None, errno.ENOSYS, errno.ENOLCK, 524])
def test_a_folder_has_one_owner_at_a_time(small, monkeypatch, failure):
    def unsupported(*_):
        raise OSError(failure, "No locks")

    if failure:
        monkeypatch.setattr("fcntl.flock", unsupported)
    with exclusively(Path("run")):
        assert "Another process" in refusal("run", **small("siglip"), out="run")
    assert (run(small("siglip")) / "summary.csv").exists()


@pytest.mark.parametrize(
    "other", [{"recipe": "paper"}, {"suite": "demo-retrieval"}, {"backbone": "clip"}]
)
def test_a_saved_config_cannot_be_given_another_name(small, other):
    assert "only the name" in refusal("run", config=run(small("siglip")) / "config.yaml", **other)


def test_a_finished_folder_regains_lost_tables_and_names_damage(small):
    whole = results_of(folder := run(small("siglip")))
    (folder / "recall.csv").unlink()
    (folder / "summary.csv").write_bytes(whole["summary.csv"][:90])
    assert results_of(run(small("siglip"))) == whole
    (folder / "outcomes/stage-00.npz").write_bytes(whole["outcomes/stage-00.npz"][:99])
    assert "stage-00.npz is damaged" in refusal("run", **small("siglip"), out=folder)


def test_out_of_memory_in_evaluation_the_run_goes_on_with_smaller_batches(small, monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patched:
        patched.setattr("benchmark.tracks.retrieval.encode_all", too_large)
        assert "--eval.batch_size" in refusal("run", **small("siglip"), out="run")
    status, _, err = call("run", **small("siglip", **{"eval.batch_size": 1}), out="run")
    assert status == 0
    assert "Resuming" in err


def test_a_grid_computes_again_what_an_earlier_results_version_gave(small, monkeypatch):
    settings = resolve(small("siglip", "s_prompts"))
    old = Attempt()(settings, RUNS)
    monkeypatch.setattr(identity, "RESULTS_VERSION", identity.RESULTS_VERSION + 1)
    new = Attempt()(settings, RUNS)
    (comparison,) = comparisons(find_runs([RUNS]))
    assert [[run.folder for run in variant.runs] for variant in comparison.variants] == [
        [new],
        [old],
    ]
    assert all("results_version" in variant.label for variant in comparison.variants)


@pytest.mark.parametrize(("backbone", "recipe"), [("owlvit", "standard"), ("clip", "paper")])
def test_the_closing_table_has_the_zero_shot_row(small, backbone, recipe):
    def scores(method, name):
        out = call("run", **small(backbone, method, recipe=recipe))[1]
        return [
            line.split()[-6:] for line in out.splitlines() if f" {name} " in line and "test" in line
        ]

    assert scores("maple", "zero-shot") == scores("zero_shot", "this run") != []


def test_the_phases_add_up_and_no_stage_is_read_again(small, monkeypatch):
    monkeypatch.setattr(Results, "outcomes", None)
    settings = resolve(small("siglip", **{"dataset.task_names": "null", "dataset.test_cap": 1}))
    clock = itertools.count()
    monkeypatch.setattr(
        "benchmark.engine.timing.time", SimpleNamespace(perf_counter=clock.__next__)
    )
    timing = rows(launch.run(settings).folder / "timing.csv")
    assert sum(float(row["seconds"]) for row in timing) == next(clock) - 1


def test_retrieval_needs_two_photos_to_learn_from(small, tmp_path):
    assert "trains nothing" in refusal("run", **small("siglip", batch_size=1))
    assert "learns nothing" in refusal("run", **small("siglip", **{"dataset.train_cap": 1}))
    formats.save_photos(tmp_path / "data")
    spare = [item.path() for item in formats.ITEMS if item[1:3] == ("train", "animal")][1:]
    data = formats.table(tmp_path / "data", [r for r in formats.table_rows() if r[0] not in spare])
    _, out, _ = call(
        "run", **small("siglip", suite=formats.own_suite("retrieval"), data=data), out="run"
    )
    call("report", "run", out="report")
    for shown in (out, next(Path("report/tables").glob("*-results.md")).read_text()):
        assert "single training photo: animal" in shown


def stored_with_other_quiet(flags):
    """A run from when `prompts.quiet` had another default, and counted as having no effect."""
    path = run(flags, "old") / "provenance.json"
    provenance = json.loads(path.read_bytes())
    provenance["identity"]["prompts.quiet"] ^= True
    provenance["ignored"].append("prompts.quiet")
    formats.save_json(path, provenance)


def test_a_new_default_for_a_setting_without_effect_shuts_out_no_stored_run(small):
    flags = small("owlvit", "lpi_p")
    stored_with_other_quiet(flags)
    assert "already finished" in call("run", **flags, out="old")[2]
    assert results_of(run(flags | {"trained": "old"}, "new")) == results_of(Path("old"))


def test_weights_are_refused_once_such_a_setting_has_an_effect(small):
    flags = small("owlvit", "maple")
    stored_with_other_quiet(flags)
    assert "prompts.quiet was" in refusal("run", **flags, trained="old")
