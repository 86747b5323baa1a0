"""Embeddings and boxes, remembered for each (item, expert)."""

import hashlib
from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor

from benchmark.engine.unsaved_state import tensor_bytes, unsaved_digest
from benchmark.method import Expert
from benchmark.utils.storage import digest


def expert_digest(expert: Expert) -> str:
    """Of its weights, and of its plain attributes, which may change its outputs too."""
    # Tensor by tensor, since an expert can be as large as the backbone.
    weights = {
        name: (tuple(tensor.shape), hashlib.sha256(tensor_bytes(tensor)).digest())
        for name, tensor in expert.state_dict().items()
    }
    return digest(weights, unsaved_digest(expert))


def expert_keys(experts: Sequence[Expert | None]) -> list[str]:
    """What each one's outputs are remembered under. Only the very same expert shares a key."""
    keys = {id(None): "frozen"}
    for position, expert in enumerate(experts):
        if expert and id(expert) not in keys:
            keys[id(expert)] = f"{position}-{expert_digest(expert)}"
    return [keys[id(expert)] for expert in experts]


class Memo:
    """Keyed by `expert_keys`: a frozen expert costs one pass, a changed one starts afresh."""

    def __init__(self, state: dict[str, tuple[Tensor, Tensor]]) -> None:
        self.state = state  # "expert key/group" -> the items' numbers in order, and their values

    def values(
        self, expert_key: str, group: str, items: Tensor, compute: Callable[[list[int]], Tensor]
    ) -> Tensor:
        """A row for each item number. `compute` gets those that are new, once each."""
        key = f"{expert_key}/{group}"
        known, values = self.state.get(key, (items[:0], torch.empty(0)))
        missing = items[~torch.isin(items, known)].unique()
        if len(missing):
            known, order = torch.cat([known, missing]).sort()
            values = torch.cat([values, compute(missing.tolist())])[order]
            self.state[key] = known, values
        return values[torch.searchsorted(known, items)]

    def keep_only(self, expert_keys: Collection[str]) -> None:
        self.state = {k: v for k, v in self.state.items() if k.partition("/")[0] in expert_keys}
