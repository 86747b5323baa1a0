"""What a method is shown while a task is trained.

Shapes: B batch, K candidate answers, E a feature's width.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from torch import Tensor

from benchmark.method.expert import Expert
from benchmark.settings import Modality

Losses = dict[str, Tensor]
"""Weighted terms of the loss, by name."""

Unprompted = dict[Modality, Tensor]
"""Unit-length features (B, E) of the frozen model, for each modality that routes."""


class Ranking(NamedTuple):
    """How each query of a batch scores its candidate answers."""

    scores: Tensor  # (B, K): cosines of embeddings, or logits of boxes
    is_right: Tensor  # (B, K)


class Outputs(NamedTuple):
    """What the model makes of a training batch."""

    rankings: list[Ranking]
    """In retrieval, of the batch's texts by its images and conversely. In grounding, of boxes."""

    logit_scale: float
    """The factor that turns the scores into logits."""

    embeddings: dict[Modality, Tensor]
    """In retrieval, the unit-length embeddings (B, E) of the images and the texts. Else empty."""

    boxes: Tensor | None
    """In grounding, the candidates' corners in 0..1 (B, K, 4). They are in one fixed order."""


class Step(NamedTuple):
    """One training batch."""

    outputs: Outputs
    """Of the expert that is being trained. They have a gradient."""

    outputs_of: Callable[[Expert | None], Outputs]
    """The same batch through another expert, or through the frozen model. No gradient."""


class EmbeddedPairs(NamedTuple):
    """Unit-length embeddings of a task's distinct images, and of all the texts written for them."""

    images: Tensor
    texts: Tensor
    image_of_text: Tensor  # such as [0, 0, 1, 1] for two images with two texts each


class TaskData(Protocol):
    """The training data of one task, and of no other."""

    def features(self) -> Unprompted:
        """Of its distinct images and texts, on the expert's device."""

    def pairs(self, expert: Expert | None) -> EmbeddedPairs:
        """In retrieval: through this expert, or else the frozen model, on the expert's device.

        There is no augmentation.
        """

    def gradients(self) -> Iterator[dict[str, Tensor]]:
        """For each batch of an epoch, the gradient of the track's loss by parameter name."""

    def run_through(self, expert: Expert) -> None:
        """Pass an epoch through an expert without a gradient, so that its hooks see the data."""
