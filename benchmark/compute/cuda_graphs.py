"""Recording a step's forward and backward passes once, and replaying them.

A step is thousands of short kernels, and Python launches them more slowly than a GPU runs them.
A CUDA graph launches them all at once, but only for the shapes that it was recorded with.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmark.method import Losses
from benchmark.utils import progress

Work = Callable[[Any], Losses]  # takes a batch, and leaves new gradients on the parameters

_MOST_GRAPHS = 16


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    losses: Losses
    gradients: list[Tensor | None]


def _tensors(batch: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor)]


@contextmanager
def _forbidding_waits() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # It says that it is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class StepGraphs:
    """The first step of a shape runs as usual, the second is watched, and the third is recorded."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        self.parameters = parameters
        self.recordings: dict[Hashable, _Recording] = {}
        self._times_seen: Counter[Hashable] = Counter()
        self._is_given_up = False

    def run(self, work: Work, batch: Any, state: Callable[[], Hashable]) -> Losses:
        """`state` gives all that the work depends on, beside the values of tensors."""
        if self._is_given_up:
            return work(batch)
        key = state(), tuple(tensor.shape for tensor in _tensors(batch))
        if key in self.recordings:
            return self._replay(self.recordings[key], batch)
        self._times_seen[key] += 1
        if self._times_seen[key] == 1 or len(self.recordings) == _MOST_GRAPHS:
            return work(batch)
        try:
            if self._times_seen[key] == 2:
                with _forbidding_waits():  # A recording cannot wait for a result.
                    return work(batch)
            self.recordings[key] = self._record(work, batch)
        except RuntimeError as error:
            self.give_up()
            cause = str(error).partition("\n")[0]
            progress.note(f"This task trains without CUDA graphs, which is slower: {cause}")
        return work(batch) if self._is_given_up else self._replay(self.recordings[key], batch)

    def give_up(self) -> None:
        """Free the recordings' memory, and make no more."""
        self.recordings.clear()
        self._is_given_up = True

    def _record(self, work: Work, batch: Any) -> _Recording:
        batch = tree_map_only(Tensor, torch.clone, batch)
        graph = torch.cuda.CUDAGraph()
        # Each step is finished before the next begins, so all graphs can share their memory.
        pool = next((recording.graph.pool() for recording in self.recordings.values()), None)
        # The loader's threads go on allocating meanwhile.
        with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
            losses = work(batch)
        return _Recording(graph, _tensors(batch), losses, [p.grad for p in self.parameters])

    def _replay(self, recording: _Recording, batch: Any) -> Losses:
        for recorded, new in zip(recording.inputs, _tensors(batch), strict=True):
            recorded.copy_(new)
        recording.graph.replay()
        for parameter, gradient in zip(self.parameters, recording.gradients, strict=True):
            parameter.grad = gradient
        return {name: loss.clone() for name, loss in recording.losses.items()}
