"""Carrying the gradients of a batch's parts on to the expert.

An expert may have computed something once for all parts, so each part's graph is retained. It may
also leave one tower alone, whose parts then have no graph.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from benchmark.compute.lanes import map_in_lanes
from benchmark.method import Expert

OutputOfPart = Callable[[int], Tensor]


def backward_in_turn(output_of: OutputOfPart, gradients: Sequence[Tensor | None]) -> None:
    """`gradients` are those of the loss by each part's output."""
    for part, gradient in enumerate(gradients):
        if gradient is None:  # The method paid nothing for this batch.
            continue
        output = output_of(part)
        if output.requires_grad:
            output.backward(gradient, retain_graph=True)
        del output  # Its graph goes before the next one is built.


def backward_in_lanes(
    output_of: OutputOfPart, gradients: Sequence[Tensor | None], expert: Expert
) -> None:
    """The same, two parts at once."""
    parameters = [parameter for parameter in expert.parameters() if parameter.requires_grad]

    def gradients_of(part: int) -> Sequence[Tensor | None]:
        output = output_of(part)
        if gradients[part] is None or not output.requires_grad:
            return [None] * len(parameters)
        return torch.autograd.grad(
            output, parameters, gradients[part], retain_graph=True, allow_unused=True
        )

    # The sum is taken here, in one order, so that it has the same bits in every run.
    for of_part in map_in_lanes(gradients_of, range(len(gradients))):
        for parameter, gradient in zip(parameters, of_part, strict=True):
            if gradient is None:
                continue
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            parameter.grad += gradient
