"""The GPU path, on seeded weights. The parity tests run on a GPU too."""

from pathlib import Path

import pytest
import torch

from benchmark import api
from benchmark.engine.training import Trainer
from benchmark.runs.results import Results
from tests.engine.test_training import gradient
from tests.support import parts
from tests.support.commands import call, rows, run
from tests.support.parts import BACKBONES, relative_error

pytestmark = pytest.mark.cuda

# These have a teacher, dropout, or nothing to train in a second task.
NOT_RECORDED = ("lwf", "mod_x", "zscl", "moe_adapters", "o_lora", "first_task")
RECORDED = [method for method in parts.TRAINED_METHODS if method not in NOT_RECORDED]


@pytest.mark.parametrize(
    ("backbone", "more"),
    [
        *((backbone, {}) for backbone in BACKBONES),
        ("owlvit", {"method": "maple", "prompts.quiet": True}),
    ],
)
def test_gradients_follow_the_cpus(small, backbone, more):
    flags = small(backbone, **more) | {"device": "cuda"}
    losses, expected = gradient(flags | {"device": "cpu"}, 3)
    exact = gradient(flags | {"train.micro_batch": "2"}, 3)
    assert exact[0] == pytest.approx(losses, rel=1e-3)
    assert relative_error(exact[1], expected) < 2e-2
    for precision in ("bf16", "fp16"):
        fast = gradient(flags | {"precision": precision}, 3)
        assert fast[0] == pytest.approx(losses, rel=0.05)
        assert torch.cosine_similarity(fast[1].cpu(), expected, dim=0) > 0.95


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_training_step_never_waits_for_the_gpu(small, backbone, precision):
    built = parts.build(small(backbone, device="cuda", precision=precision, recipe="paper"))
    expert = [built.begin(task) for task in built.dataset.tasks][-1]
    trainer, batch = built.trainer(expert), built.batch(expert, 4)
    for _ in range(5):
        trainer.step(batch, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = trainer.step(batch, 0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses.values())


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_run_scores_as_on_the_cpu(small, backbone):
    flags = small(backbone, **{"train.rate": 1e-4, "dataset.train_cap": 4, "dataset.test_cap": 4})
    cpu, gpu = (Results(run(flags | {"device": device}, device)) for device in ("cpu", "cuda"))
    for key in cpu.queries:
        assert gpu.outcome(1, *key, "score") == pytest.approx(
            cpu.outcome(1, *key, "score"), abs=5e-3
        )


@pytest.mark.parametrize("backbone", ["glip", "siglip"])
def test_an_interrupted_run_resumes(small, backbone, monkeypatch):
    flags, run_epoch = small(backbone, device="cuda", precision="auto", epochs=2), Trainer.run_epoch

    def interrupted(self, epoch, advance):
        if epoch and self.task == "animal":
            raise KeyboardInterrupt
        return run_epoch(self, epoch, advance)

    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "run_epoch", interrupted)
        assert call("run", **flags, out="run")[0] == 130
    assert {row["phase"]: row["items"] for row in rows(run(flags) / "timing.csv")}["train"] == "32"


def test_a_batch_too_large_for_the_gpu_is_split(small):
    built = parts.build(small("glip", device="cuda", batch_size=32, **{"dataset.train_cap": 32}))
    trainer = built.trainer(built.begin())
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2e9
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert trainer.run_epoch(0, lambda _: None)["token"] > 0
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert trainer.gradients.micro_batch.size < 32


def losses_of_three_epochs(flags, before_epoch=lambda expert: None):
    built = parts.build(flags)
    built.learn(built.dataset.tasks[0])  # Many methods do more from the second task on.
    expert = built.begin(built.dataset.tasks[1])
    trainer = built.trainer(expert)
    losses = [before_epoch(expert) or trainer.run_epoch(e, lambda _: None) for e in range(3)]
    return [sum(epoch.values()) for epoch in losses], len(trainer.gradients.graphs.recordings)


@pytest.mark.parametrize(
    ("backbone", "method", "precision"),
    [
        *((backbone, "lpi_p", "fp32") for backbone in ("siglip", "glip")),
        *((backbone, method, "fp32") for backbone in ("clip", "owlvit") for method in RECORDED),
        ("siglip", "maple", "fp16"),
    ],
)
def test_recorded_steps_train_as_plain_ones_do(small, backbone, method, precision):
    flags = small(backbone, method, device="cuda", precision=precision, epochs=3, batch_size=3)
    flags |= {"train.rate": 1e-3, "train.warmup_steps": 0}
    recorded, count = losses_of_three_epochs(flags)
    plain, none = losses_of_three_epochs(flags | {"cuda_graphs": False})
    # A whole batch, and the short last one. GLIP's short ones differ in their texts' width.
    assert count >= (1 if backbone == "glip" else 2)
    assert none == 0
    assert recorded == pytest.approx(plain, rel=1e-2)


def test_an_outside_method_is_recorded_only_on_request(small):
    Path("mine.py").write_text("from methods import lora\nclass Mine(lora.Lora): pass\n")
    flags = small("clip", "mine.py", device="cuda", epochs=3, batch_size=2)
    assert losses_of_three_epochs(flags)[1] == 0
    assert losses_of_three_epochs(flags | {"cuda_graphs": True})[1] > 0


def test_a_changed_attribute_is_noticed_and_a_hook_that_waits_is_not_recorded(small, capsys):
    def scaled_by_epoch(expert):
        expert.gain = getattr(expert, "gain", 0) + 30
        expert.prompts = lambda: {"image": expert.gain * expert.image}

    def waiting(expert):
        expert.prompts = lambda: {"image": expert.image * expert.image.norm().item()}

    flags = small("clip", "s_prompts", device="cuda", epochs=3, batch_size=2)
    for change, count in ((scaled_by_epoch, 3), (waiting, 0)):
        plain, _ = losses_of_three_epochs(flags | {"cuda_graphs": False}, change)
        recorded = losses_of_three_epochs(flags, change)
        assert recorded == (pytest.approx(plain, rel=1e-3), count)
    assert "without CUDA graphs" in capsys.readouterr().err


@pytest.mark.parametrize(
    "method", [m for m in parts.TRAINED_METHODS if m not in parts.PAPER_METHODS]
)
def test_every_method_runs_on_both_tracks(small, method):
    for backbone in ("clip", "owlvit"):
        flags = small(backbone, method, device="cuda", precision="auto", epochs=2)
        assert Results(run(flags | {"eval.transfer": True}, backbone)).provenance.finished


def test_verify_method_runs_on_the_gpu(monkeypatch):
    monkeypatch.setattr("benchmark.verification.contract._LAYERS", 3)
    assert api.verify("lpi_p", device="cuda", prompts={"depth": 3}) == []
