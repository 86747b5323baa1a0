"""LPI+'s interaction of images with texts: a linear map of each, fitted to a whole task at once.

    mapped(x) = unit((x - the task's mean) (I + M)),  with a mean and an M for each modality

A batch shows an image a few wrong texts, and a search shows it thousands. Embeddings are cheap
once they are computed, so these maps can be fitted against all of them.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.method import EmbeddedPairs

_LOGIT_SCALE = 10  # Centred embeddings differ far more than raw ones, so it is below a backbone's.
_PENALTY = 5  # on the squares of M, against the sum of the loss over the task's images
_ITERATIONS = 12
_IMAGES_AT_ONCE = 512  # In a larger task, a text is contrasted with this many images.


class CentredMap(nn.Module):
    mean: Tensor
    change: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("change", torch.zeros(width, width))  # M

    def forward(self, embeddings: Tensor) -> Tensor:
        centred = embeddings - self.mean
        return F.normalize(centred + centred @ self.change)


def fit_maps(image_map: CentredMap, text_map: CentredMap, pairs: EmbeddedPairs) -> None:
    """Minimise the contrastive loss of all pairs, from M = 0."""
    image_map.mean.copy_(pairs.images.mean(0))
    text_map.mean.copy_(pairs.texts.mean(0))
    changes = [image_map.change.zero_().requires_grad_(), text_map.change.zero_().requires_grad_()]
    optimizer = torch.optim.LBFGS(changes, max_iter=_ITERATIONS, line_search_fn="strong_wolfe")
    groups = _groups(pairs)

    def loss_with_gradient() -> float:
        optimizer.zero_grad()
        squares = torch.stack([change.square().sum() for change in changes])
        total = _backward(_PENALTY / len(pairs.images) * squares.sum())
        for images, texts, image_of_text in groups:  # One at a time, so that memory stays small.
            logits = _LOGIT_SCALE * text_map(texts) @ image_map(images).T
            image_loss = F.cross_entropy(logits, image_of_text, reduction="sum")
            text_loss = F.nll_loss(logits.log_softmax(0), image_of_text, reduction="sum")
            total += _backward((image_loss + text_loss) / len(pairs.texts))
        return total

    optimizer.step(loss_with_gradient)
    optimizer.zero_grad()
    for change in changes:
        change.requires_grad_(False)


def _backward(loss: Tensor) -> float:
    loss.backward()
    return loss.item()


def _groups(pairs: EmbeddedPairs) -> list[EmbeddedPairs]:
    """The images are dealt out in turn, each with its texts."""
    count = math.ceil(len(pairs.images) / _IMAGES_AT_ONCE)
    groups = []
    for group in range(count):
        is_own = pairs.image_of_text % count == group
        image_of_text = pairs.image_of_text[is_own] // count
        groups.append(EmbeddedPairs(pairs.images[group::count], pairs.texts[is_own], image_of_text))
    return groups
