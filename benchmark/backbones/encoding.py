"""Embeddings of many images or texts, in batches that depend on the items alone."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from benchmark.backbones.base import Backbone
from benchmark.compute.lanes import map_in_lanes
from benchmark.compute.runtime import require_finite
from benchmark.method import Expert
from benchmark.settings import Modality
from benchmark.utils import progress
from benchmark.utils.prefetch import chunks, prefetched

_GPU_BATCH = 64
_TEXTS_PER_IMAGE = 4


def images_per_pass(backbone: Backbone) -> int:
    automatic = _GPU_BATCH if backbone.runtime.on_gpu else backbone.cpu_batch
    return backbone.settings.eval.batch_size or automatic


def items_per_pass(backbone: Backbone, modality: Modality) -> int:
    return images_per_pass(backbone) * (_TEXTS_PER_IMAGE if modality == "text" else 1)


def run_passes[Group, Result](
    backbone: Backbone,
    expert: Expert | None,
    groups: Sequence[Group],
    prepare: Callable[[Group], Any],
    run: Callable[[Any], Result],
) -> Iterator[Result]:
    """`run(prepare(group))` for each group in order. Threads prepare ahead, on the CPU."""
    runtime = backbone.runtime
    backbone.prompted_towers(expert)  # Found out here, before several threads ask.
    batches = prefetched(lambda group: runtime.pin(prepare(group)), groups, runtime.workers)
    map_passes = map_in_lanes if backbone.can_use_lanes(expert) else map
    return map_passes(lambda batch: run(runtime.upload(batch)), batches)


@torch.no_grad()
def encode_all(
    backbone: Backbone,
    modality: Modality,
    items: Sequence[Any],
    expert: Expert | None,
    features: Tensor | None = None,
) -> Tensor:
    """A row for each Picture or Text, on the CPU."""
    size = items_per_pass(backbone, modality)
    order = list(range(len(items)))
    if modality == "text":
        order.sort(key=lambda row: len(items[row].words))  # Like lengths need little padding.

    def prepare(rows: Sequence[int]) -> Any:
        batch_features = None if features is None else features[list(rows)]
        if modality == "text":
            return backbone.tokens([items[row] for row in rows], expert), batch_features
        return backbone.pixels(items[row].open() for row in rows), batch_features

    def encode(batch: Any) -> Tensor:
        inputs, batch_features = batch
        return backbone.encode(modality, inputs, expert, batch_features)

    parts = []
    with progress.bar(f"Encoding {modality}s", len(items)) as advance:
        for part in run_passes(backbone, expert, chunks(order, size), prepare, encode):
            parts.append(part)
            advance(len(part))
    original_order = torch.tensor(order).argsort()
    embeddings = torch.cat(parts).cpu()[original_order]
    require_finite(embeddings, f"An embedding of the {modality} tower")
    return embeddings
