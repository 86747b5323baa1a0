"""LPI's two losses on its prompts.

Shapes: D prompted layers, N slots, C width, K tasks so far.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def alignment_loss(image: Tensor, text: Tensor, normalise: bool) -> Tensor:
    """Each layer's image prompt (D, N, C) should match its own text prompt best, and conversely.

    A layer is described by the mean over the channels of each of its slots, since the towers'
    widths differ. The temperature is 0.01: on the cosines, or else on each of the two sides.
    """
    image = image.mean(-1)
    text = text.mean(-1)
    if normalise:
        logits = 100 * F.normalize(image, dim=1) @ F.normalize(text, dim=1).T
    else:
        logits = (image / 0.01) @ (text / 0.01).T
    layers = torch.arange(len(logits), device=logits.device)
    return (F.cross_entropy(logits, layers) + F.cross_entropy(logits.T, layers)) / 2


def task_loss(prompts: Tensor, related: Tensor, temperature: float, squash_twice: bool) -> Tensor:
    """Pull the prompts (K, D·N·C) of related tasks (K, K) together and push the others apart."""
    unit = F.normalize(prompts, dim=1)
    logits = unit @ unit.T / temperature
    if squash_twice:  # The released code applies a sigmoid before a loss that applies its own.
        itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        logits = logits.sigmoid().masked_fill(itself, 1)

    def row_means(costs: Tensor, chosen: Tensor) -> Tensor:
        return (costs * chosen).sum(1) / chosen.sum(1).clamp(min=1)

    attraction = row_means(F.softplus(-logits), related)
    repulsion = row_means(F.softplus(logits), ~related)
    return (attraction + repulsion).mean()
