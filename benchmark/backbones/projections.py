"""An expert's updates of frozen attention projections.

They are added at `F.linear`, because open_clip and torchvision call no module for them. Adding
them to the weights instead would round small updates away in bf16.
"""

from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from benchmark.method import Expert


class AdaptedProjections(TorchFunctionMode):
    def __init__(self, weights: Mapping[str, Tensor], expert: Expert) -> None:
        super().__init__()
        self.expert, self.names = expert, {id(weights[name]): name for name in expert.adapted}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if func is not F.linear:
            return output
        inputs, weight = args[:2]
        whole = weight if weight._base is None else weight._base  # open_clip passes thirds of one.
        if id(whole) not in self.names:
            return output
        first = (weight.storage_offset() - whole.storage_offset()) // whole.shape[1]
        update = self.expert.adapt(self.names[id(whole)], inputs)
        return output + update.narrow(-1, first, len(weight)).to(output.dtype)
