"""Embeddings and boxes, remembered for each (item, expert)."""

import hashlib
from collections.abc import Callable, Collection

import safetensors.torch
import torch
from torch import Tensor

from benchmark.method import Expert


def weights_of(expert: Expert | None) -> dict[str, Tensor]:
    """Copies, since safetensors refuses tensors that share memory, as tied weights do."""
    state = expert.state_dict() if expert else {}
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in state.items()}


def expert_digest(expert: Expert | None) -> str:
    return hashlib.sha256(safetensors.torch.save(weights_of(expert))).hexdigest()


class Memo:
    """Keyed by the weights' digest: a frozen expert costs one pass, a changed one starts afresh."""

    def __init__(self, state: dict[str, tuple[Tensor, Tensor]]) -> None:
        self.state = state  # "digest/group" -> the items' numbers in order, and their values

    def values(
        self, digest: str, group: str, items: Tensor, compute: Callable[[list[int]], Tensor]
    ) -> Tensor:
        """A row for each item number. `compute` gets those that are new, once each."""
        key = f"{digest}/{group}"
        known, values = self.state.get(key, (items[:0], torch.empty(0)))
        missing = items[~torch.isin(items, known)].unique()
        if len(missing):
            known, order = torch.cat([known, missing]).sort()
            values = torch.cat([values, compute(missing.tolist())])[order]
            self.state[key] = known, values
        return values[torch.searchsorted(known, items)]

    def keep_only(self, digests: Collection[str]) -> None:
        self.state = {k: v for k, v in self.state.items() if k.partition("/")[0] in digests}
