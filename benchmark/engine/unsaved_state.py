"""A digest of what a method or an expert holds in plain attributes, which no run stores.

It tells apart two experts of equal weights, and shows when a resumed method has lost something.
"""

import hashlib
import random
from collections import deque
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmark.method import Expert, Method, Setup

_OF_EVERY_MODULE = frozenset(vars(nn.Module())) - {"_parameters", "_buffers", "_modules"}
_OF_EVERY_METHOD = frozenset({"options", "setup", "memory"})
_MOST_NESTING = 32


def tensor_bytes(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()


def unsaved_digest(owner: Method | Expert) -> str:
    if isinstance(owner, Method):
        experts = [expert for expert in owner.experts.values() if expert]
        stored = list(owner.memory.values())
    else:
        experts = [owner]
        stored = []
    for expert in experts:
        stored += expert.state_dict(keep_vars=True).values()
    hashed = hashlib.sha256()
    for piece in _pieces(owner, set(map(id, stored)), set(), 0):
        hashed.update(piece)
    return hashed.hexdigest()


def _pieces(value: Any, stored: set[int], visited: set[int], nesting: int) -> Iterator[bytes]:
    """`stored` holds the `id` of each tensor that the run does save."""
    if isinstance(value, bool | int | float | str | bytes | range | np.generic):
        yield f"{value!r},".encode()
    elif isinstance(value, np.ndarray):
        yield value.tobytes()
    elif isinstance(value, Tensor | torch.Generator):
        tensor = value if isinstance(value, Tensor) else value.get_state()
        if id(value) not in stored:
            yield tensor_bytes(tensor)
    elif id(value) not in visited and nesting < _MOST_NESTING:
        visited.add(id(value))
        for name, part in _parts(value):
            # An activation that is kept for a loss is made afresh at every step.
            if part is not None and getattr(part, "grad_fn", None) is None:
                yield f"{name}:".encode()
                yield from _pieces(part, stored, visited, nesting + 1)


def _parts(value: Any) -> list[tuple[object, Any]]:
    if isinstance(value, Mapping):
        # Any other key would print its address, which no two processes share.
        return [(key if isinstance(key, str | int) else "", part) for key, part in value.items()]
    if isinstance(value, list | tuple | deque):
        return list(enumerate(value))
    if isinstance(value, set | frozenset):
        return [("size", len(value))]
    if isinstance(value, random.Random):
        return [("state", repr(value.getstate()))]
    if isinstance(value, type | FunctionType | ModuleType | Setup) or not hasattr(
        value, "__dict__"
    ):
        return []
    skipped = _OF_EVERY_METHOD if isinstance(value, Method) else _OF_EVERY_MODULE
    return [(name, part) for name, part in sorted(vars(value).items()) if name not in skipped]
