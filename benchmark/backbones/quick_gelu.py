"""QuickGELU in one kernel instead of three."""

import torch
from torch import nn

SLOPE = 1.702


@torch.no_grad()
def fold_into(first: nn.Linear, second: nn.Linear) -> nn.Module:
    """x·σ(1.702x) is SiLU(1.702x)/1.702: put the factors in the layers and return the SiLU."""
    first.weight.mul_(SLOPE)
    first.bias.mul_(SLOPE)
    second.weight.div_(SLOPE)
    return nn.SiLU()
