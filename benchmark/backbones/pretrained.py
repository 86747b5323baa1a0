"""A loaded backbone's weights as they were published, for methods that train them."""

import copy
import re

import torch
from torch import Tensor

from benchmark.backbones.base import Backbone
from benchmark.compute.runtime import Runtime


def pretrained_weights(backbone: Backbone) -> dict[str, Tensor]:
    """New float32 copies of the weights that can be trained, as their publisher has them."""
    exact = backbone
    if backbone.runtime.dtype != torch.float32:  # Small updates would vanish in rounded weights.
        exact = copy.copy(backbone)
        exact.runtime = Runtime("cpu", "fp32")
        with torch.random.fork_rng([]):
            exact.load(backbone.files)
    scales = backbone.weight_scales(backbone.towers)
    return {
        name: weight.detach().to(backbone.runtime.device) / scales.get(name, 1)
        for name, weight in exact.model.named_parameters()
        if not re.fullmatch(backbone.constant_weights, name)
    }
