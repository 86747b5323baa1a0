"""Inserted slots that together draw one token's share of attention."""

import pytest
import torch
from torch.testing import assert_close

from benchmark.config.resolve import resolve
from benchmark.method import Expert
from tests.engine.test_training import gradient
from tests.support import formats, parts


class EqualSlots(Expert):
    overwrites = True

    def __init__(self, setup):
        super().__init__()
        seeded = torch.Generator().manual_seed(0)
        one_slot = torch.randn(2, 1, setup.widths["image"], generator=seeded)
        self.image = one_slot.expand(-1, setup.slots, -1)

    def prompts(self):
        return {"image": self.image}


@pytest.mark.parametrize("name", ["clip", "owlvit"])
@torch.no_grad()
def test_equal_quiet_slots_act_on_an_image_as_a_single_one(small, name):
    def embedding(slots, quiet):
        flags = small(name, "maple", **{"prompts.slots": slots, "prompts.quiet": quiet})
        built = parts.build(flags)
        pixels = built.backbone.pixels([formats.photo(0, (97, 97))])
        return built.backbone.encode("image", pixels, EqualSlots(built.method.setup))

    single = embedding(1, quiet=False)
    assert_close(embedding(8, quiet=True), single)
    assert not torch.allclose(embedding(8, quiet=False), single, atol=1e-3)


@pytest.mark.parametrize("suite", ["domains", "refcoco-small"])
def test_slots_are_quiet_on_real_data(suite):
    assert resolve({"method": "maple", "suite": suite}).prompts.quiet


def test_owlvit_trains_alike_with_quiet_slots_in_bf16(small):
    flags = small("owlvit", "maple", **{"prompts.quiet": True})
    losses, exact = gradient(flags, 3)
    rounded_losses, rounded = gradient(flags | {"precision": "bf16"}, 3)
    assert rounded_losses == pytest.approx(losses, rel=0.05)
    assert torch.cosine_similarity(rounded, exact, dim=0) > 0.95
