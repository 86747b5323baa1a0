"""What a track provides to training and evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from benchmark.backbones.towers import Activations, Tokens
from benchmark.data.examples import Example
from benchmark.errors import BenchmarkError
from benchmark.method import Expert, Losses, Step, Unprompted
from benchmark.settings import Modality, Settings

Images = tuple[Tensor | Activations, Tensor]  # the image tower's input, and which are mirrored


class Backward(Protocol):
    def __call__(self, losses: Losses, step: Callable[[], Step], share: float) -> None:
        """Record and backpropagate the loss of a part of the batch.

        `losses` are the track's own, and add up over the parts. `step` gives the part's outputs,
        for a method that pays for them, and `share` is its share of the batch's samples.
        """


def features_for(expert: Expert | None, features: Tensor | None) -> Tensor | None:
    """What a teacher gets of a batch's unprompted features."""
    if not (expert and expert.reads_features):
        return None
    if features is None:
        raise BenchmarkError(
            "A teacher reads features, so set `reads_features` on its student too."
        )
    return features


def micro_batches[Batch](batch: Batch, count: int, size: int) -> list[Batch]:
    """Slices of nested tensors that each have `count` rows."""

    def part(start: int) -> Any:
        return tree_map_only(Tensor, lambda tensor: tensor[start : start + size], batch)

    return [part(start) for start in range(0, count, size)]


class Track(ABC):
    """A kind of problem: how it is trained, what a query is, and when an answer is right."""

    directions: ClassVar[dict[Modality, str]]
    """Each kind of query, under the modality that routes it."""

    has_boxes: ClassVar[bool] = False

    outputs_are_features: ClassVar[bool] = False
    """Whether the unprompted model's outputs are the routing features themselves."""

    def __init__(self, backbone: Any) -> None:
        self.backbone = backbone
        self.settings: Settings = backbone.settings

    def routed_by(self, modality: Modality) -> tuple[Modality, ...]:
        """The towers whose unprompted features a router sees of these queries."""
        return (modality,)

    def router_input(self, modality: Modality, features: Callable[[Modality], Tensor]) -> Tensor:
        """The features that a router gets. `features` gives those of one tower."""
        return torch.cat([features(tower) for tower in self.routed_by(modality)], dim=1)

    @torch.no_grad()
    def frozen_outputs(self, modality: Modality, features: Tensor, beside: Expert | None) -> Tensor:
        """If `outputs_are_features`: these, with zeros up to the width of that expert's outputs."""
        if beside is None:
            return features
        width = features.shape[1]
        made_up = torch.eye(1, width, device=self.backbone.runtime.device)
        refined = beside.refine_embeddings(modality, made_up, features_for(beside, made_up))
        return F.pad(features, (0, refined.shape[1] - width))

    @abstractmethod
    def training_batch(
        self, examples: Sequence[Example], images: Images, tokens: Tokens, features: Unprompted
    ) -> Any:
        """Nested CPU tensors with a row an example, `features` and `texts`. It runs in a thread."""

    @abstractmethod
    def accumulate(
        self, batch: Any, expert: Expert, micro_batch_size: int | None, backward: Backward
    ) -> None:
        """Add the batch's gradient to the expert, holding at most `micro_batch_size` samples.

        None leaves that size to the track.
        """

    @abstractmethod
    def run_through(self, batch: Any, expert: Expert) -> None:
        """One forward pass of a training batch, for what the expert's hooks see of it."""

    @abstractmethod
    def queries(self, examples: Sequence[Example], modality: Modality) -> list[Example]:
        """One example for each query of this modality."""

    @abstractmethod
    def input_of(self, query: Example, modality: Modality) -> tuple[Hashable, Any]:
        """A key that equal inputs share, and all that the model may see: no task, no box."""

    @abstractmethod
    def outputs(
        self,
        modality: Modality,
        inputs: Sequence[Any],
        expert: Expert | None,
        features: Tensor | None = None,
    ) -> Tensor:
        """A row an input, on the CPU. An expert that reads unprompted `features` needs them."""

    @abstractmethod
    def mix(self, outputs: Tensor, weights: Tensor) -> Tensor:
        """One output for each query, from those (Q, K, ...) of K experts with weights (Q, K)."""

    @abstractmethod
    def rank_queries(
        self, queries: dict[Modality, list[Example]], outputs: dict[Modality, Tensor]
    ) -> dict[Modality, dict[str, Tensor]]:
        """The `rank` and `score` of each output, and whatever else is worth keeping.

        `queries` are the whole split's, and `outputs` those of its first rows.
        """
