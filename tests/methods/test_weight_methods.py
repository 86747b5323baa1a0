"""Each method that trains the backbone, against a direct computation of its formula."""

from pathlib import Path

import open_clip
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from transformers import OwlViTForObjectDetection, SiglipModel

from benchmark.engine.training import learning_rate
from benchmark.method import Outputs, Ranking, Step
from benchmark.runs.results import Results
from methods.lwf import distillation_loss
from tests.support import miniatures, parts
from tests.support.commands import call, refusal, run
from tests.support.parts import relative_error

FAST = {"train.rate": 1e-3, "batch_size": 4}


def copies(expert):
    return {name: weight.detach().clone() for name, weight in expert.named_parameters()}


def test_finetune_follows_plain_pytorch_step_for_step(small):
    built = parts.build(small("clip", "finetune", **FAST, **{"train.warmup_steps": 2}))
    expert = built.begin()
    trainer = built.trainer(expert)
    plain = open_clip.create_model(miniatures.CLIP_NAME, built.settings.weights).eval()
    trained = {n: p for n, p in plain.named_parameters() if n != "logit_scale"}
    optimizer = torch.optim.AdamW(trained.values(), weight_decay=0)
    start = {name: weight.detach().clone() for name, weight in trained.items()}
    assert expert.backbone_weights().keys() == trained.keys()

    for step in range(4):
        rows = range(step, step + 4)
        examples = [built.examples()[row] for row in rows]
        batch = trainer.batches.batch(rows, 0, expert)
        rate = learning_rate(built.settings, 0, step, 4)
        ours = trainer.step(batch, rate)["contrastive"]

        images = plain.encode_image(built.backbone.normalise(batch.inputs["image"]), True)
        texts = plain.encode_text(open_clip.tokenize([e.text.words for e in examples]), True)
        logits = plain.logit_scale.exp().detach() * images @ texts.T
        labels = torch.arange(4)
        loss = (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained.values(), 1)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()

        assert ours.item() == pytest.approx(loss.item(), rel=1e-4)
        for name, weight in expert.backbone_weights().items():
            # The keys' bias has no gradient but rounding, which Adam turns into whole steps.
            if not name.endswith("in_proj_bias"):
                assert relative_error(weight - start[name], trained[name] - start[name]) < 1e-2


@pytest.mark.parametrize(
    ("backbone", "library"), [("siglip", SiglipModel), ("owlvit", OwlViTForObjectDetection)]
)
def test_fine_tuning_starts_from_the_publishers_weights_even_in_bf16(small, backbone, library):
    built = parts.build(small(backbone, "finetune", precision="bf16"))
    published = library.from_pretrained(built.settings.weights).state_dict()
    ours = built.begin().backbone_weights()
    assert_close(ours, {name: published[name] for name in ours}, atol=1e-6, rtol=1e-6)


def test_every_weight_of_glip_gets_a_gradient_and_the_frozen_model_stays(small):
    built = parts.build(small("glip", "finetune"))
    expert = built.begin()
    built.trainer(expert).gradients.compute(built.batch(expert, 1))
    assert [name for name, p in expert.named_parameters() if p.grad is None] == []
    assert all(p.grad is None for p in built.backbone.model.parameters())


def test_ewc_weighs_each_change_by_the_mean_squared_gradient(small):
    built = parts.build(small("siglip", "ewc", **FAST))
    means = []
    for task in built.dataset.tasks:
        expert = built.learn(task)
        trainer = built.trainer(expert)
        squares = []
        for rows in trainer.batches.rows_of(0):
            expert.zero_grad()
            built.track.accumulate(
                trainer.batches.batch(rows, 0, expert),
                expert,
                None,
                lambda losses, *_: losses["contrastive"].backward(),
            )
            squares.append({n: p.grad.square() for n, p in expert.named_parameters()})
        assert len(squares) == 2
        means.append({name: (squares[0][name] + squares[1][name]) / 2 for name in squares[0]})
    fisher = {name: (means[0][name] + means[1][name]) / 2 for name in means[0]}
    assert_close(built.method.memory, fisher)

    with torch.no_grad():
        for weight in expert.parameters():
            weight += 0.01
    expected = 1e6 / 2 * 0.01**2 * sum(values.sum() for values in fisher.values())
    penalty = built.method.extra_losses(task, {})["ewc"]
    assert_close(penalty, expected, rtol=1e-3, atol=0)
    gradients = torch.autograd.grad(penalty, list(expert.parameters()))
    expected_gradients = [1e6 * 0.01 * fisher[name] for name, _ in expert.named_parameters()]
    assert_close(list(gradients), expected_gradients, rtol=1e-3, atol=1e-6)


def embedded(images, texts):
    cosines = images @ texts.T
    own = torch.eye(len(images), dtype=bool)
    rankings = [Ranking(cosines, own), Ranking(cosines.T, own)]
    return Outputs(rankings, 10.0, {"image": images, "text": texts}, None)


def soft_cross_entropy(teacher, student):
    rows = [
        -(t / 2).softmax(0) @ (s / 2).log_softmax(0) for t, s in zip(teacher, student, strict=True)
    ]
    return 4 * sum(rows) / len(rows)


def test_lwf_distils_both_directions_against_the_teachers_texts():
    old_images, old_texts, images, texts = F.normalize(
        torch.randn(4, 5, 3, generator=torch.manual_seed(0)), dim=2
    )
    wanted, given = 10 * old_images @ old_texts.T, 10 * images @ old_texts.T
    expected = soft_cross_entropy(wanted, given) + soft_cross_entropy(wanted.T, given.T)
    assert_close(
        distillation_loss(embedded(old_images, old_texts), embedded(images, texts)), expected
    )


def test_lwf_distils_the_teachers_hundred_best_boxes():
    old, new = torch.randn(2, 3, 150, generator=torch.manual_seed(0))
    best = old.argsort(1)[:, 50:]
    teacher, student = (Outputs([Ranking(s, s > 9)], 1.0, {}, None) for s in (old, new))
    expected = soft_cross_entropy(old.gather(1, best), new.gather(1, best))
    assert_close(distillation_loss(teacher, student), expected)


def test_mod_x_sums_the_rows_that_the_teacher_got_right(small):
    method = parts.build(small("siglip", "mod_x")).method
    method.during_task["teacher"] = None
    old_images, noise, images, texts = F.normalize(
        torch.randn(4, 6, 4, generator=torch.manual_seed(0)), dim=2
    )
    teacher = embedded(old_images, F.normalize(old_images + noise))
    student = embedded(images, texts)
    total, trusted = 0, 0
    for old, new in zip(teacher.rankings, student.rankings, strict=True):
        for row in range(6):
            if old.scores[row].argmax() == row:
                p, q = old.scores[row].softmax(0), new.scores[row].softmax(0)
                total += (p * (p / q).log()).sum()
                trusted += 1
    assert 0 < trusted < 12
    loss = method.output_losses("", Step(student, lambda _: teacher))["distillation"]
    assert_close(loss, 5600 / 6 * total / 2)


@pytest.mark.parametrize("backbone", ["siglip", "owlvit"])
@pytest.mark.parametrize("method", ["lwf", "mod_x"])
def test_the_teacher_is_the_model_from_before_the_task(small, backbone, method):
    built = parts.build(small(backbone, method, **FAST))
    after_first = copies(built.learn(built.dataset.tasks[0]))
    expert = built.learn(built.dataset.tasks[1])
    assert_close(copies(built.method.during_task["teacher"]), after_first)
    assert not all(weight.equal(after_first[name]) for name, weight in copies(expert).items())


@pytest.mark.parametrize("backbone", ["siglip", "owlvit"])
def test_micro_batches_give_the_whole_batchs_distillation(small, backbone):
    found = []
    for size in (5, 2):
        built = parts.build(small(backbone, "lwf", **{"train.micro_batch": size}))
        expert = built.begin()
        for weight in expert.parameters():
            weight.data += 0.02 * torch.randn_like(weight)
        losses = built.trainer(expert).gradients.compute(built.batch(expert, 5))
        found.append((losses, torch.cat([p.grad.flatten() for p in expert.parameters()])))
    assert_close(found[0][0], found[1][0], rtol=1e-4, atol=0)
    assert relative_error(found[0][1], found[1][1]) < 1e-3


def test_zscl_is_anchored_and_ends_with_the_mean_of_its_snapshots(small):
    built = parts.build(small("siglip", "zscl", **FAST, **{"options.snapshots": 2}))
    expert = built.begin()
    built.trainer(expert)
    start = copies(expert)
    with torch.no_grad():
        for step in range(1, 5):
            for weight in expert.parameters():
                weight += 1
            built.method.after_step(built.task, step, 4)
    count = sum(weight.numel() for weight in start.values())
    assert built.method.extra_losses(built.task, {})["anchor"].item() == pytest.approx(16 * count)
    built.end()
    assert_close(copies(expert), {name: weight + (0 + 2 + 4) / 3 for name, weight in start.items()})
    assert not built.method.memory


def test_magmax_serves_half_of_each_weights_largest_change(small):
    built = parts.build(small("siglip", "magmax", **{"dataset.task_names": "food,animal,person"}))
    changes = []
    pretrained = copies(built.method.new_expert())
    for number, task in enumerate(built.dataset.tasks):
        expert = built.begin(task)
        built.trainer(expert)
        assert_close(
            copies(expert),
            {n: w + (changes[-1][n] if changes else 0) for n, w in pretrained.items()},
        )
        torch.manual_seed(number)
        changes.append({name: torch.randn_like(weight) for name, weight in pretrained.items()})
        for name, weight in expert.named_parameters():
            weight.data = pretrained[name] + changes[-1][name]
        built.end()
    for name, weight in copies(expert).items():
        stacked = torch.stack([change[name] for change in changes])
        largest = stacked.gather(0, stacked.abs().argmax(0, keepdim=True))[0]
        # Two changes of opposite sign and nearly equal size may swap places in rounding.
        assert ((weight - pretrained[name] - largest / 2).abs() > 1e-5).float().mean() < 1e-3


def test_the_variant_on_one_lora_trains_no_backbone_at_a_hundred_times_the_rate(small):
    flags = small("siglip", "ewc", **{"options.lora_rank": 2})
    built = parts.build(flags)
    expert = built.begin()
    built.trainer(expert).step(built.batch(expert, 4), 1e-5)
    assert max(up.abs().max().item() for up in expert.up.values()) == pytest.approx(1e-3, rel=1e-2)
    provenance = Results(run(flags)).provenance
    assert (provenance.label, provenance.marks) == ("EWC on one LoRA", [])


@pytest.mark.parametrize("method", ["finetune", "ewc", "magmax", "zscl"])
def test_at_most_two_copies_of_the_weights_are_kept_and_they_predict(small, method, monkeypatch):
    flags = small("siglip", method, epochs=2, **{"dataset.task_names": "food,animal,person"})
    model = (Path(flags["weights"]) / "model.safetensors").stat().st_size
    sizes = []

    def measuring(*_):
        files = [*Path("run").glob("weights/*"), *Path("run").glob("resume/*")]
        sizes.append(sum(path.stat().st_size for path in files))

    monkeypatch.setattr("benchmark.engine.runner.ResumeState.drop", measuring)
    monkeypatch.setattr("benchmark.engine.training.learning_rate", lambda *_: measuring() or 1e-4)
    folder = run(flags)
    assert model * 0.9 < max(sizes) < 2.1 * model
    assert [path.name for path in folder.glob("weights/*")] == ["task-02.safetensors"]
    image = next(folder.glob("thumbnails/*"))
    assert call("predict", folder, image=image, text="a dog")[0] == 0
    assert "lacks the weights" in refusal("run", **flags, trained=folder, out="other")


def test_tables_mark_what_a_method_has_at_its_disposal(small, monkeypatch):
    monkeypatch.setattr("benchmark.reports.report.rendered", lambda *_: (b"", b""))
    folders = [run(small("siglip", method), method) for method in ("replay", "lora")]
    assert call("report", *folders, out="report")[0] == 0
    for table in Path("report/tables").glob("*-i2t-*.md"):
        text = table.read_text()
        assert "B: trains the backbone. E: keeps examples." in text
        assert "Replay" not in text.replace("Replay [B, E]", "")
    (results,) = Path("report/tables").glob("*-i2t-results.md")
    assert "Kept MB | Training minutes" in results.read_text()
