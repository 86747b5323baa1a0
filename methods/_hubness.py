"""How well an item scores against the other modality's items in general: its hubness.

    hubness(x) = log(Σ over centres c of share[c] · exp(30 x·c)) / 30, less its mean over the task

A hub, such as "a small bird", is among the best answers to many queries and right for few. The
centres are k-means of the task's training embeddings, so the queries themselves are not kept.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.routing.kmeans import cluster

_SHARPNESS = 30
_MOST_CENTRES = 64
_LEAST_ITEMS_PER_CENTRE = 6  # on average
_MOST_ROWS = 10_000


def thinned(rows: Tensor) -> Tensor:
    """Evenly spaced ones, so that a large task's fit takes no longer than it has to."""
    return rows[:: math.ceil(len(rows) / _MOST_ROWS)]


class Hubness(nn.Module):
    centres: Tensor
    shares: Tensor  # of the queries. A centre that is not used has none.
    usual: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(_MOST_CENTRES, width))
        self.register_buffer("shares", torch.full((_MOST_CENTRES,), 1 / _MOST_CENTRES))
        self.register_buffer("usual", torch.zeros(()))

    def forward(self, items: Tensor) -> Tensor:
        """A number for each row."""
        logits = _SHARPNESS * items @ self.centres.T + self.shares.log()
        return logits.logsumexp(1) / _SHARPNESS - self.usual

    def fit(self, items: Tensor, queries: Tensor) -> None:
        """From a task's embeddings of this modality, and of the other."""
        distinct_queries = len(queries.unique(dim=0))
        count = min(_MOST_CENTRES, max(1, distinct_queries // _LEAST_ITEMS_PER_CENTRE))
        centres = cluster(queries, count).to(queries.device)
        sizes = torch.cdist(queries, centres).argmin(1).bincount(minlength=_MOST_CENTRES)
        self.centres.zero_()
        self.centres[:count] = F.normalize(centres)
        self.shares.copy_(sizes / len(queries))
        self.usual += self(items).mean()
