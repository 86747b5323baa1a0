"""What a method or an expert keeps: across a resume, between passes, and from earlier tasks."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from benchmark import api
from benchmark.engine.training import Trainer
from benchmark.runs.results import Results
from benchmark.verification import contract
from tests.support import parts
from tests.support.commands import call, refusal, results_of, rows, run
from tests.support.parts import TRAINED_METHODS, relative_error

HEAD = """
import copy
import torch
from torch import nn
from benchmark.method import Expert, Method
from methods.lora import LowRankUpdates
from methods.s_prompts import FirstLayerPrompts
"""

# Like EWC, it gathers an importance while one task trains, and pays for moving in the next.
PENALISED = """
class Mine(Method):
    per_task = False

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.own = {}

    def new_expert(self):
        return FirstLayerPrompts(self.setup)

    def extra_losses(self, task, features):
        text, first = self.experts[task].text, next(iter(self.experts))
        if task == first:
            STATE["importance"] = STATE.get("importance", 0) + text.grad.detach().abs()
            return {}
        return {"penalty": (STATE.get("importance", 0) * text.square()).sum()}
"""


def method_file(source):
    Path("mine.py").write_text(HEAD + source)
    return "mine.py"


def stop_before_epoch(number, flags, monkeypatch):
    run_epoch, epochs = Trainer.run_epoch, []

    def stopping(self, *arguments):
        if len(epochs) == number:
            raise KeyboardInterrupt
        epochs.append(None)
        return run_epoch(self, *arguments)

    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "run_epoch", stopping)
        assert call("run", **flags, out="run")[0] == 130


@pytest.mark.parametrize("epoch", [1, 2, 3])
@pytest.mark.parametrize("state", ["self.memory", "self.own"])
def test_state_in_memory_resumes_and_other_state_starts_again(small, monkeypatch, state, epoch):
    flags = small("siglip", method_file(PENALISED.replace("STATE", state)), epochs=2)
    whole = run(flags, "whole")
    assert float(rows(whole / "losses.csv")[-1]["value"]) > 0
    stop_before_epoch(epoch, flags, monkeypatch)
    _, _, err = call("run", **flags, out="run")
    assert results_of(Path("run")) == results_of(whole)
    assert ("starts again" in err) == (state == "self.own")


@pytest.mark.parametrize("method", TRAINED_METHODS)
def test_every_built_in_method_resumes_to_the_same_bits(small, monkeypatch, method):
    flags = small("owlvit", method, epochs=2, **{"dataset.train_cap": 4, "dataset.test_cap": 2})
    whole = results_of(run(flags, "whole"))
    stop_before_epoch(
        1 if method in ("joint", "joint_lora", "first_task") else 3, flags, monkeypatch
    )
    _, _, err = call("run", **flags, out="run")
    trains_backbone = Results(Path("run")).provenance.marks
    assert f"after {0 if trains_backbone else 1} of its epochs" in err
    assert "starts again" not in err
    assert results_of(Path("run")) == whole


@pytest.fixture
def broken_promises(monkeypatch):
    monkeypatch.setattr(contract, "_LAYERS", 2)
    return lambda source: [f.promise for f in api.verify(method_file(source))]


@pytest.mark.parametrize(("state", "faults"), [("self.memory", 0), ("self.own", 2)])
def test_verify_method_fails_a_method_that_does_not_resume(broken_promises, state, faults):
    found = broken_promises(PENALISED.replace("STATE", state))
    assert found == ["a resumed run equals an uninterrupted one"] * faults


def test_memory_holds_tensors(small):
    source = PENALISED.replace("STATE", "self.own").replace(
        "self.own = {}", "self.own = {}; self.memory['n'] = 1"
    )
    assert "unlike 'n'" in refusal("run", **small("siglip", method_file(source)))


SCALED = """
class Scaled(FirstLayerPrompts):
    def prompts(self):
        return {m: 50 * READ * p for m, p in super().prompts().items()}

class Mine(Method):
    per_task = PER_TASK
    defaults = {"train.rate": 1e-30}

    def new_expert(self):
        torch.manual_seed(0)
        return Scaled(self.setup)

    def begin_task(self, task):
        expert = super().begin_task(task)
        READ_FROM = len(self.experts) - 1.0 + 1e-6
        return expert
"""


def scaled(owner, per_task):
    source = SCALED.replace("READ_FROM", f"{owner}.scale").replace("READ", "self.scale")
    return source.replace("PER_TASK", str(per_task))


@pytest.mark.parametrize("per_task", [True, False])
def test_equal_weights_with_another_attribute_are_another_expert(small, per_task):
    flags = small("owlvit", method_file(scaled("expert", per_task)))
    results = Results(run(flags | ({"router": "random"} if per_task else {})))
    before, after = (results.outcome(stage, "test", "box", "score") for stage in (0, 1))
    assert abs(after[: len(before)] - before).max() > 1e-2


def test_verify_method_catches_outputs_that_go_stale(broken_promises):
    assert "remembered outputs equal fresh ones" in broken_promises(scaled("Scaled", False))


def test_a_split_batch_draws_the_same_dropout_twice(small):
    source = """
class Dropping(LowRankUpdates):
    def adapt(self, projection, inputs):
        return super().adapt(projection, nn.functional.dropout(inputs, 0.5, self.training))

class Mine(Method):
    def new_expert(self):
        expert = Dropping(self.setup, 2)
        for up in expert.up.values():
            up.data.normal_(0, 0.1)
        return expert
"""
    gradients = []
    for most in (4, 8):  # The parts are of four either way, but only in one are they redone.
        built = parts.build(small("siglip", method_file(source), **{"train.micro_batch": most}))
        expert = built.begin()
        with pytest.MonkeyPatch.context() as patched:
            patched.setattr(type(built.backbone), "cpu_batch", 4)
            built.trainer(expert).gradients.compute(built.batch(expert, 8))
        gradients.append(torch.cat([p.grad.flatten() for p in expert.parameters()]))
    assert relative_error(*gradients) < 1e-4


@pytest.mark.parametrize("backbone", ["clip", "owlvit"])
def test_an_expert_may_define_prompts_for_alone(small, backbone):
    source = """
class PerQuery(Expert):
    def __init__(self, setup):
        super().__init__()
        self.fixed = FirstLayerPrompts(setup)

    def prompts_for(self, modality, features):
        fixed = self.fixed.prompts()
        return {m: p[:, None].expand(-1, len(features), -1, -1) for m, p in fixed.items()}

class Mine(Method):
    def new_expert(self):
        return PerQuery(self.setup)
"""
    common = {"prompts.text": "inserted", "prompts.image": "inserted", "train.rate": 1e-3}
    mine, same = (
        run(small(backbone, method, **common), name)
        for name, method in (("mine", method_file(source)), ("same", "s_prompts"))
    )
    assert call("check", mine, against=same)[0] == 0


@pytest.mark.parametrize(
    ("held", "moves"),
    [
        ("earlier", False),
        ("copy.deepcopy(earlier).requires_grad_(False)", False),
        ("copy.deepcopy(earlier)", True),
    ],
)
def test_an_earlier_expert_stays_frozen_inside_a_later_one(small, held, moves):
    source = f"""
class Stacked(FirstLayerPrompts):
    def __init__(self, setup, earlier):
        super().__init__(setup)
        self.earlier = earlier and {held}

    def prompts(self):
        below = self.earlier.prompts() if self.earlier else {{}}
        return {{m: p + below.get(m, 0) for m, p in super().prompts().items()}}

class Mine(Method):
    def new_expert(self):
        return Stacked(self.setup, next(reversed(self.experts.values()), None))
"""
    folder = run(
        small("siglip", method_file(source), **{"dataset.task_names": "food,animal,person"})
    )
    first, _, last = (load_file(path) for path in sorted(folder.glob("weights/*")))
    assert first["expert.text"].equal(last["expert.earlier.earlier.text"]) != moves
    assert (len(set(Results(folder).provenance.trained_parameters.values())) > 1) == moves


def test_a_method_that_trains_nothing_may_have_an_expert(small):
    source = """
class Mine(Method):
    trains = False

    def new_expert(self):
        return FirstLayerPrompts(self.setup).requires_grad_(False)
"""
    methods = {"mine": method_file(source), "frozen": "zero_shot"}
    mine, frozen = (Results(run(small("siglip", m), name)) for name, m in methods.items())
    assert (mine.provenance.label, mine.provenance.trained_parameters) == ("Mine", {})
    assert (
        mine.outcome(1, "test", "t2i", "score") != frozen.outcome(1, "test", "t2i", "score")
    ).all()
