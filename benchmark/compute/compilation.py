"""`--compile`: fusing the kernels of a backbone's repeated blocks with `torch.compile`.

Equal blocks share one compiled function, so this takes far less time than compiling the model.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

_MOST_VARIANTS = 64  # of one class of block: by its widths, its inputs' shapes and their gradients


class CompiledBlocks:
    """Each new shape is compiled again. So the blocks run as they were, except where `used`."""

    def __init__(self, blocks: Iterable[nn.Module]) -> None:
        self._is_used = False
        for block in blocks:
            block.forward = self._switching(block.forward)

    def _switching(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        compiled = torch.compile(plain, dynamic=False)

        def forward(*arguments: Any, **named: Any) -> Any:
            if not (self._is_used and torch.is_grad_enabled()):
                return plain(*arguments, **named)
            with torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS):
                return compiled(*arguments, **named)

        return forward

    @contextmanager
    def used(self, is_used: bool) -> Iterator[None]:
        before = self._is_used
        self._is_used = is_used
        try:
            yield
        finally:
            self._is_used = before
