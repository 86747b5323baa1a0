"""Unprompted features: computed once an item, and kept on disk for other methods and seeds."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmark.backbones.base import Backbone
from benchmark.backbones.encoding import encode_all, images_per_pass
from benchmark.config.catalog import MODEL_LIBRARIES, PACKAGE
from benchmark.config.classes import is_built_in
from benchmark.config.source_files import source_files
from benchmark.config.user_code import class_digest
from benchmark.data import loading
from benchmark.data.examples import Example, Splits, distinct_inputs, tower_input
from benchmark.settings import Modality
from benchmark.utils.prefetch import chunks
from benchmark.utils.storage import Cache, digest, source_digest

_SHARD_SIZE = 2**14

Place = tuple[int, int]  # an item's shard, and its row there


def feature_sources(backbone: Backbone) -> set[Path]:
    """The files that compute features. Imports are followed, so none is lost when it is moved."""
    ours = [c for c in type(backbone).__mro__ if c.__module__.startswith(f"{PACKAGE.name}.")]
    starts = [__file__, loading.__file__, *map(inspect.getfile, ours)]
    roots = {PACKAGE.name: PACKAGE.parent}
    return {path for start in starts for path in source_files(Path(start), roots)}


def _outside_code(backbone: Backbone) -> str | None:
    is_ours = is_built_in("backbone", backbone.settings.backbone)
    return None if is_ours else class_digest(type(backbone))


class Features:
    """The frozen model's feature of each image and text in a data set.

    The last bits of a feature depend on its batch. So items are computed and stored in shards
    that the data alone determines, and a warm cache gives the same bits as a cold one.
    """

    def __init__(self, backbone: Backbone, splits: Splits, weights: str, cache: Cache) -> None:
        """`weights` is the digest of the backbone's files."""
        self.backbone = backbone
        self.splits = splits
        self.cache = cache
        self.cache_key = digest(
            weights,
            backbone.settings.backbone,
            backbone.settings.backbone_options,
            _outside_code(backbone),
            backbone.settings.model,
            backbone.runtime.precision,
            backbone.runtime.describe(),
            images_per_pass(backbone),
            source_digest(feature_sources(backbone)),
            [version(name) for name in MODEL_LIBRARIES],
        )
        self._shards: list[dict[str, Any]] = []  # each one's items, by their keys
        self._places: dict[tuple[str, Modality], dict[str, Place]] = {}

    def for_examples(self, split: str, modality: Modality, examples: Sequence[Example]) -> Tensor:
        """A row for each of these examples of the split."""
        keys = [tower_input(example, modality)[0] for example in examples]
        return self.for_inputs(split, modality, keys)

    def for_inputs(self, split: str, modality: Modality, keys: Sequence[str]) -> Tensor:
        """A row for each of these keys of the tower's inputs."""
        if (split, modality) not in self._places:
            self._places[split, modality] = self._divide(split, modality)
        places = self._places[split, modality]
        shards, rows = torch.tensor([places[key] for key in keys]).T
        parts = [self._shard(modality, n)[rows[shards == n]] for n in shards.unique().tolist()]
        # The parts are grouped by shard, so put their rows back into the examples' order.
        grouped_order = shards.argsort(stable=True)
        return torch.cat(parts)[grouped_order.argsort()]

    def _divide(self, split: str, modality: Modality) -> dict[str, Place]:
        """Each item's shard and row. An item of several tasks goes with the first by name."""
        places: dict[str, Place] = {}
        for _, examples in sorted(self.splits[split].items()):
            items = distinct_inputs(examples, modality)
            for keys in chunks([key for key in items if key not in places], _SHARD_SIZE):
                places |= {key: (len(self._shards), row) for row, key in enumerate(keys)}
                self._shards.append({key: items[key] for key in keys})
        return places

    def _shard(self, modality: Modality, index: int) -> Tensor:
        """A shard's features, from the cache if they are there."""
        items = self._shards[index]
        name = f"features/{digest(self.cache_key, modality, list(items))}"
        stored = self.cache.read(name, bytearray)
        if stored is not None:
            return torch.from_numpy(np.frombuffer(stored, np.float32)).view(len(items), -1)
        features = encode_all(self.backbone, modality, list(items.values()), None)
        self.cache.write(name, features.numpy().tobytes())
        return features
