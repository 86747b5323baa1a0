"""The GPU path, on seeded weights. The parity tests run on a GPU too."""

import pytest
import torch

from benchmark.engine.training import Trainer
from benchmark.runs.results import Results
from tests.engine.test_training import gradient
from tests.support import parts
from tests.support.commands import call, rows, run
from tests.support.parts import BACKBONES, relative_error

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("backbone", BACKBONES)
def test_gradients_follow_the_cpus(small, backbone):
    losses, expected = gradient(small(backbone), 3)
    exact = gradient(small(backbone, device="cuda", **{"train.micro_batch": 2}), 3)
    assert exact[0] == pytest.approx(losses, rel=1e-3)
    assert relative_error(exact[1], expected) < 2e-2
    for precision in ("bf16", "fp16"):
        fast = gradient(small(backbone, device="cuda", precision=precision), 3)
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
