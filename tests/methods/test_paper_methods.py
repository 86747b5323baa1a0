"""What each of the paper's prompting methods must do on every backbone."""

import pytest
import torch
from torch.testing import assert_close

from benchmark.backbones.grounding import Pairs
from benchmark.data.examples import Text
from benchmark.engine.memo import expert_digest
from tests.support import parts
from tests.support.commands import run
from tests.support.marks import slow_unless
from tests.support.parts import BACKBONES, MINIATURE_BACKBONES, PAPER_METHODS


def prompt_gradients(built):
    """For each tower, which layers' prompts the track's loss alone reaches."""
    expert = built.begin()
    prompts = {m: torch.nn.Parameter(prompt.detach()) for m, prompt in expert.prompts().items()}
    expert.whole_prompts = torch.nn.ParameterDict(prompts)
    expert.prompts = lambda: prompts
    built.track.accumulate(
        built.batch(expert, 2),
        expert,
        None,
        lambda losses, *_, **__: sum(losses.values()).backward(),
    )
    return {m: prompt.grad.flatten(1).any(1).tolist() for m, prompt in prompts.items()}


@pytest.mark.parametrize("method", PAPER_METHODS)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_prompted_layer_gets_a_gradient_from_the_tracks_loss(small, backbone, method):
    built = parts.build(small(backbone, method))
    depth = 1 if method == "s_prompts" else built.settings.prompts.depth
    assert prompt_gradients(built) == {"image": [True] * depth, "text": [True] * depth}


def test_in_the_paper_recipe_only_the_first_retrieval_prompt_is_used(small):
    built = parts.build(small("clip", recipe="paper"))
    assert prompt_gradients(built) == {"image": [True, False, False], "text": [True, False, False]}
    assert built.method.label == "LPI"


@pytest.mark.parametrize("method", PAPER_METHODS)
@pytest.mark.parametrize("backbone", slow_unless(MINIATURE_BACKBONES, BACKBONES))
def test_training_changes_only_the_current_expert(small, backbone, method):
    built = parts.build(small(backbone, method, **{"dataset.train_cap": 2}))
    frozen = {name: tensor.clone() for name, tensor in built.backbone.model.state_dict().items()}
    first, second = (built.begin(task) for task in built.dataset.tasks)
    before = [expert_digest(first), {n: p.clone() for n, p in second.named_parameters()}]
    trainer = built.trainer(second)
    for _ in range(2):  # A factor that starts at zero hides its partner's gradient for a step.
        trainer.run_epoch(0, lambda _: None)
    assert expert_digest(first) == before[0]
    assert [n for n, p in second.named_parameters() if p.equal(before[1][n])] == []
    assert all(
        tensor.equal(frozen[name]) for name, tensor in built.backbone.model.state_dict().items()
    )


def test_a_later_task_leaves_earlier_weights_as_they_were(small):
    one, two = (run(small("siglip", tasks=count), f"run{count}") for count in (1, 2))
    name = "weights/task-00.safetensors"
    assert (one / name).read_bytes() == (two / name).read_bytes()


def for_two_expressions(built):
    expert = built.begin()
    pixels = built.backbone.pixels([built.examples()[0].picture.open()])
    tokens = built.backbone.tokens([Text("car left"), Text("dog bus")], expert)
    return expert, Pairs(pixels, tokens, torch.tensor([0, 0]))


@pytest.mark.parametrize(
    ("backbone", "text"), [("owlvit", "overlay"), ("owlvit", "inserted"), ("glip", "overlay")]
)
@torch.no_grad()
def test_lpi_ps_image_slots_depend_on_the_expression_and_lpi_ms_do_not(small, backbone, text):
    for method, depends in (("lpi_p", True), ("lpi_m", False)):
        built = parts.build(small(backbone, method, **{"prompts.text": text}))
        expert, pairs = for_two_expressions(built)
        stream = built.backbone.run_pairs(pairs, expert)[0]["image"]
        slots = built.backbone.image.read_slots(stream, built.backbone.layers - 1, 16)
        assert bool((slots[0] - slots[-1]).abs().max() > 1e-5) == depends


@pytest.mark.parametrize(("recipe", "depends"), [("standard", True), ("paper", False)])
@torch.no_grad()
def test_maple_on_glip_sees_the_expression_only_in_the_standard_recipe(small, recipe, depends):
    built = parts.build(small("glip", "maple", recipe=recipe))
    expert, pairs = for_two_expressions(built)
    first, second = built.backbone.detect(built.backbone.predictions(pairs, expert), pairs.tokens)
    assert first.any()
    assert bool((first - second).abs().max() > 1e-4) == depends


@pytest.mark.parametrize("method", slow_unless(["lpi_p"], ["zero_shot", "maple", "lpi_p"]))
@pytest.mark.parametrize("backbone", ["owlvit", "glip"])
def test_sharing_an_image_between_expressions_changes_nothing(small, backbone, method):
    built = parts.build(small(backbone, method))
    expert, (a, b) = built.begin(), built.examples()[:2]
    inputs = [(a.picture, a.text), (b.picture, b.text), (a.picture, Text("word " * 20))]
    alone = [built.track.outputs("image", [one], expert) for one in inputs]
    assert_close(built.track.outputs("image", inputs, expert), torch.cat(alone), atol=1e-4, rtol=0)
