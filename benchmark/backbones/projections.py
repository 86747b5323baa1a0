"""An expert's updates of frozen attention projections.

They are added at `F.linear`, because open_clip and torchvision call no module for them. Adding
them to the weights instead would round small updates away in bf16.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from benchmark.compute.cpu_kernels import base_parameter


class AdaptedProjections(TorchFunctionMode):
    """While active, adds `adapt(name, inputs)` to each product with one of these weights."""

    def __init__(
        self, weights: Mapping[str, Tensor], adapt: Callable[[str, Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.adapt = adapt
        self.names = {id(weight): name for name, weight in weights.items()}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if func is not F.linear:
            return output
        inputs, weight = args[:2]
        whole = base_parameter(weight)
        if id(whole) not in self.names:
            return output
        # open_clip may pass only the query, key or value rows of one joint matrix.
        first_row = (weight.storage_offset() - whole.storage_offset()) // whole.shape[1]
        update = self.adapt(self.names[id(whole)], inputs)
        return output + update.narrow(-1, first_row, len(weight)).to(output.dtype)
