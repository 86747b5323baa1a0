"""Embeddings of many images or texts, in batches that depend on the items alone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from benchmark import progress
from benchmark.backbones.base import Backbone
from benchmark.method import Expert
from benchmark.prefetch import chunks, prefetched
from benchmark.runtime import require_finite
from benchmark.settings import Modality

_GPU_BATCH = 64
_TEXTS_PER_IMAGE = 4


def images_per_pass(backbone: Backbone) -> int:
    automatic = _GPU_BATCH if backbone.runtime.on_gpu else backbone.cpu_batch
    return backbone.settings.eval.batch_size or automatic


@torch.no_grad()
def encode_all(
    backbone: Backbone,
    modality: Modality,
    items: Sequence[Any],
    expert: Expert | None,
    features: Tensor | None = None,
) -> Tensor:
    """A row for each Picture or Text, on the CPU."""
    runtime, size, order = backbone.runtime, images_per_pass(backbone), list(range(len(items)))
    if modality == "text":
        size *= _TEXTS_PER_IMAGE
        order.sort(key=lambda row: len(items[row].words))  # Like lengths need little padding.

    def prepare(rows: Sequence[int]) -> Any:
        own = None if features is None else features[list(rows)]
        if modality == "text":
            return runtime.pin((backbone.tokens([items[row] for row in rows], expert), own))
        return runtime.pin((backbone.pixels(items[row].open() for row in rows), own))

    parts = []
    with progress.bar(f"Encoding {modality}s", len(items)) as advance:
        for batch in prefetched(prepare, chunks(order, size), runtime.workers):
            inputs, own = runtime.upload(batch)
            parts.append(backbone.encode(modality, inputs, expert, own))
            advance(len(parts[-1]))
    embeddings = torch.cat(parts).cpu()[torch.tensor(order).argsort()]
    require_finite(embeddings, f"An embedding of the {modality} tower")
    return embeddings
