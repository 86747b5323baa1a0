"""`--log`, with the real tools. W&B runs offline."""

import json
import struct
import sys
from pathlib import Path

import pytest

from tests.engine.test_method_state import stop_before_epoch
from tests.support.commands import refusal, results_of, rows, run

STEPS = list(range(1, 9))  # two tasks, two epochs, two steps


def resumed(flags, monkeypatch):
    stop_before_epoch(3, flags, monkeypatch)
    return run(flags)


def assert_follows_the_run(folder, losses, recalls):
    """`losses` and `recalls` are pairs of a position and a value."""
    assert [step for step, _ in losses] == STEPS
    means = [(losses[n][1] + losses[n + 1][1]) / 2 for n in range(0, 8, 2)]
    stored = [float(row["value"]) for row in rows(folder / "losses.csv")]
    assert means == pytest.approx(stored, abs=1e-5)
    assert [stage for stage, _ in recalls] == [1, 2]
    assert recalls[-1][1] == pytest.approx(
        float(rows(folder / "summary.csv")[1]["final"]), abs=1e-4
    )


def test_tensorboard_goes_on_across_a_resume_and_changes_no_result(small, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    flags = small("siglip", "s_prompts", epochs=2)
    folder = resumed(flags | {"log": "tensorboard"}, monkeypatch)

    def series(axis, name):
        events = EventAccumulator(str(folder / "logs" / axis)).Reload().Scalars(name)
        return [(event.step, event.value) for event in events]

    assert_follows_the_run(
        folder, series("step", "loss/contrastive"), series("stage", "recall/test i2t R@5")
    )
    plain = run(flags, "plain")
    assert results_of(folder) == results_of(plain)
    assert not (plain / "logs").exists()


def offline_history(path):
    """The rows of a .wandb file, which is a LevelDB log of protocol buffers in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, pending = path.read_bytes(), 7, b""
    while place + 7 <= len(content):
        if 32768 - place % 32768 < 7:
            place += -place % 32768
            continue
        _, length, kind = struct.unpack_from("<IHB", content, place)
        pending += content[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):  # a whole record, or its last part
            items = Record.FromString(pending).history.item
            yield {i.key or i.nested_key[0]: json.loads(i.value_json) for i in items}
            pending = b""


def test_wandb_goes_on_across_a_resume_under_one_id(small, monkeypatch, tmp_path):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    try:
        folder = resumed(small("siglip", "s_prompts", epochs=2, log="wandb"), monkeypatch)
    finally:
        wandb.teardown()
    files = sorted(folder.glob("logs/wandb/offline-run-*/*.wandb"))
    assert {path.stem for path in files} == {f"run-{(folder / 'logs/wandb-id').read_text()}"}
    history = [row for path in files for row in offline_history(path)]

    def series(axis, name):
        return [(row[axis], row[name]) for row in history if name in row]

    assert_follows_the_run(
        folder, series("step", "loss/contrastive"), series("stage", "recall/test i2t R@5")
    )


def test_a_missing_tool_is_named_before_anything_is_written(small, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "pip install wandb" in refusal("run", **small("siglip", log="wandb"), out="run")
    assert not Path("run").exists()
