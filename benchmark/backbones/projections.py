"""An expert's updates of frozen attention projections.

They are added at `F.linear`, because open_clip and torchvision call no module for them. Adding
them to the weights instead would round small updates away in bf16.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from benchmark.cpu_kernels import whole_of


class AdaptedProjections(TorchFunctionMode):
    def __init__(
        self, weights: Mapping[str, Tensor], adapt: Callable[[str, Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.adapt, self.names = adapt, {id(weight): name for name, weight in weights.items()}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if func is not F.linear:
            return output
        inputs, weight = args[:2]
        if id(whole := whole_of(weight)) not in self.names:
            return output
        first = (weight.storage_offset() - whole.storage_offset()) // whole.shape[1]
        update = self.adapt(self.names[id(whole)], inputs)
        return output + update.narrow(-1, first, len(weight)).to(output.dtype)
