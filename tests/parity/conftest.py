import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmark.data.examples import SUPER_CATEGORIES, Text
from tests.support import parts, seeded

_FOLDER = Path(os.environ.get("PARITY_CASE") or seeded.PARITY_DATA / "case_a").absolute()

# Our name of each learned tensor -> the case's name, mean and spread.
_LPI = {
    "depth": ("lpi.depth", 0, 1),
    **{f"slot.{m}": (f"lpi.slot_{c}", 0, 1) for m, c in (("image", "v"), ("text", "t"))},
    **{f"channel.{m}": (f"lpi.chan_{c}", 0, 1) for m, c in (("image", "v"), ("text", "t"))},
}
_FUSION = {
    **{
        f"into.{into}.{ours}": (f"inter.{direction}.{theirs}", 0, 0.7)
        for into, direction in (("text", "v2t"), ("image", "t2v"))
        for ours, theirs in (("depth", "depth"), ("source", "in"), ("target", "out"))
    },
    **{
        f"norm.{modality}.{name}": (f"inter.norm_{letter}.{name}", mean, 0.1)
        for modality, letter in (("image", "v"), ("text", "t"))
        for name, mean in (("weight", 1), ("bias", 0))
    },
}
ENTRIES = {
    "zero_shot": {},
    "s_prompts": {"image": ("plain.visual", 0, 1), "text": ("plain.text", 0, 0.5)},
    "maple": {
        "text": ("maple.text", 0, 1),
        "weight": ("maple.proj.weight", 0, 0.04),
        "bias": ("maple.proj.bias", 0, 0.1),
    },
    "lpi_m": _LPI,
    "lpi_p": _LPI | _FUSION,
}


class Case:
    def __init__(self):
        self.described = json.loads((_FOLDER / "case.json").read_bytes())
        self.salt, self.task, self.samples = (
            self.described[k] for k in ("salt", "task", "samples")
        )
        self.texts = [
            Text(s["caption"], tuple(map(tuple, s["tokens_positive"]))) for s in self.samples
        ]
        self.boxes = torch.tensor([sample["box"] for sample in self.samples])

    def arrays(self, name):
        with np.load(_FOLDER / f"{name.replace('s_prompts', 'sprompts')}.npz") as stored:
            return {key: torch.from_numpy(np.array(stored[key])) for key in stored}

    def network_input(self):
        count = len(self.samples)
        coarse = seeded.stream(self.salt, "image.coarse").standard_normal((count, 3, 14, 14))
        fine = seeded.stream(self.salt, "image.fine").standard_normal((count, 3, 448, 448))
        return torch.from_numpy(0.8 * coarse.repeat(32, 2).repeat(32, 3) + 0.6 * fine).float()

    def pixels(self):
        """The RGB values that the backbone's own normalisation turns into the network input."""
        bgr = self.network_input().permute(0, 2, 3, 1)
        return (
            bgr * torch.tensor([57.375, 57.12, 58.395]) + torch.tensor([103.53, 116.28, 123.675])
        ).flip(-1)

    def begin(self, run, index):
        """Begin the task at this index, and give its expert the case's values."""
        if expert := run.begin(SUPER_CATEGORIES[index]):
            for name, parameter in expert.named_parameters():
                entry, mean, std = ENTRIES[run.settings.method][name]
                values = seeded.normal(
                    self.salt, f"task{index}.{entry}", parameter.shape, mean, std
                )
                parameter.data.copy_(values)
        return expert


@pytest.fixture(scope="session")
def case():
    return Case()


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def paper_run(case, glip_weights, glip_vocabulary, device):
    def build(method):
        flags = {"suite": "scenes", "backbone": "glip", "recipe": "paper", "precision": "fp32"}
        sizes = {"dataset.train_cap": 2, "dataset.test_cap": 1}
        if device == "cuda" and "PARITY_CASE" not in os.environ:  # The CPU checks the real one.
            flags["model.tokenizer"] = str(glip_vocabulary)
        weights = str(glip_weights(case.salt))
        return parts.build(flags | sizes | {"method": method, "weights": weights, "device": device})

    return build
