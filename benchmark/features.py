"""Unprompted features: computed once an item, and kept on disk for other methods and seeds."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmark.backbones.base import Backbone
from benchmark.catalog import MODEL_LIBRARIES, PACKAGE
from benchmark.data.examples import Example, Splits, Text
from benchmark.encoding import encode_all, images_per_pass
from benchmark.prefetch import chunks
from benchmark.settings import Modality
from benchmark.storage import Cache, digest, source_digest

_SHARD = 2**14
_SOURCES = ("backbones/**/*.py", "data/*.py", "cpu_kernels.py", "encoding.py", "runtime.py")


def item_of(example: Example, modality: Modality) -> tuple[str, Any]:
    """What one tower sees of an example, and a key that equal items share."""
    if modality == "image":
        return example.picture.digest, example.picture
    return example.text.words, Text(example.text.words)


class Features:
    """The last bits of a feature depend on its batch. So items are computed and stored in shards
    that the data alone determines, and a warm cache gives the same bits as a cold one.
    """

    def __init__(self, backbone: Backbone, splits: Splits, weights: str, cache: Cache) -> None:
        self.backbone, self.splits, self.cache = backbone, splits, cache
        self._key = digest(
            weights,
            backbone.settings.backbone,
            backbone.settings.model,
            backbone.runtime.precision,
            backbone.runtime.describe(),
            images_per_pass(backbone),
            source_digest(path for pattern in _SOURCES for path in PACKAGE.glob(pattern)),
            [version(name) for name in MODEL_LIBRARIES],
        )
        self._shards: list[dict[str, Any]] = []
        self._places: dict[tuple[str, Modality], dict[str, tuple[int, int]]] = {}

    def of(self, split: str, modality: Modality, examples: Sequence[Example]) -> Tensor:
        """A row for each of these examples of the split."""
        if (split, modality) not in self._places:
            self._places[split, modality] = self._divide(split, modality)
        places = self._places[split, modality]
        shards, rows = torch.tensor([places[item_of(e, modality)[0]] for e in examples]).T
        parts = [self._shard(modality, n)[rows[shards == n]] for n in shards.unique().tolist()]
        return torch.cat(parts)[shards.argsort(stable=True).argsort()]

    def _divide(self, split: str, modality: Modality) -> dict[str, tuple[int, int]]:
        """Each item's shard and row. An item of several tasks goes with the first by name."""
        places: dict[str, tuple[int, int]] = {}
        for _, examples in sorted(self.splits[split].items()):
            items = dict(item_of(example, modality) for example in examples)
            for keys in chunks([key for key in items if key not in places], _SHARD):
                places |= {key: (len(self._shards), row) for row, key in enumerate(keys)}
                self._shards.append({key: items[key] for key in keys})
        return places

    def _shard(self, modality: Modality, index: int) -> Tensor:
        items = self._shards[index]
        name = f"features/{digest(self._key, modality, list(items))}"
        if (stored := self.cache.read(name, bytearray)) is not None:
            return torch.from_numpy(np.frombuffer(stored, np.float32)).view(len(items), -1)
        features = encode_all(self.backbone, modality, list(items.values()), None)
        self.cache.write(name, features.numpy().tobytes())
        return features
