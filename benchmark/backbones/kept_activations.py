"""A tower's activations below the first layer that an expert changes, computed once for a task."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.backbones.base import Backbone
from benchmark.backbones.encoding import items_per_pass, run_passes
from benchmark.backbones.keep_budget import KeepBudget
from benchmark.backbones.towers import Activations, Stream, Tokens
from benchmark.data.examples import Example, tower_input
from benchmark.method import Expert
from benchmark.settings import Modality
from benchmark.utils.prefetch import chunks


class KeptActivations:
    """They are kept for all of a task's images or texts, or else for none."""

    def __init__(self, backbone: Backbone, modality: Modality) -> None:
        self.backbone = backbone
        self.modality = modality
        self._by_input: dict[str, Activations] = {}

    def __len__(self) -> int:
        return len(self._by_input)

    @torch.no_grad()
    def keep(self, inputs: Mapping[str, Any], expert: Expert, budget: KeepBudget) -> None:
        """`inputs` are distinct pictures or texts, by their keys.

        This is done ahead and in a fixed order, since a value's last bits depend on its batch.
        """
        backbone = self.backbone
        layers = backbone.frozen_layers(self.modality, expert)
        if not layers:
            return
        keys = list(inputs)
        if self.modality == "text":  # The longest comes first, so no other takes more room.
            keys.sort(key=lambda key: -len(backbone.text.token_ids(inputs[key].words)))

        def prepare(group: Sequence[str]) -> Any:
            if self.modality == "text":
                return backbone.tokens([inputs[key] for key in group], expert)
            return backbone.pixels(inputs[key].open(backbone.image_size) for key in group)

        def run_layers(prepared: Any) -> Stream:
            return backbone.stream_after(self.modality, prepared, layers)

        first_input = prepare(keys[:1])
        first = run_layers(backbone.runtime.upload(first_input))
        size = len(keys) * sum(tensor.nbytes for tensor in (first.hidden, *first.maps))
        if not (_can_be_rebuilt(first, first_input) and budget.take(size)):
            return
        groups = chunks(keys, items_per_pass(backbone, self.modality))
        streams = run_passes(backbone, None, groups, prepare, run_layers)
        for group, stream in zip(groups, streams, strict=True):
            by_input = (tensor.cpu().split(1) for tensor in (stream.hidden, *stream.maps))
            for key, hidden, *maps in zip(group, *by_input, strict=True):
                self._by_input[key] = Activations(layers, hidden, tuple(maps))

    def of_images(self, examples: Sequence[Example]) -> Activations:
        kept = self._of(examples)
        hidden = torch.cat([one.hidden for one in kept])
        maps = tuple(map(torch.cat, zip(*(one.maps for one in kept), strict=True)))
        return Activations(kept[0].layer, hidden, maps)

    def added_to(self, tokens: Tokens, examples: Sequence[Example]) -> Tokens:
        """Each text's are padded or cut to the batch's length, which changes only padding."""
        kept = self._of(examples)
        length = tokens.ids.shape[1]
        rows = [F.pad(one.hidden, (0, 0, 0, length - one.hidden.shape[1])) for one in kept]
        return tokens._replace(activations=Activations(kept[0].layer, torch.cat(rows), ()))

    def _of(self, examples: Sequence[Example]) -> list[Activations]:
        return [self._by_input[tower_input(example, self.modality)[0]] for example in examples]


def _can_be_rebuilt(stream: Stream, inputs: Tensor | Tokens) -> bool:
    """A kept image has no mask, and a kept text has one vector for each token."""
    if isinstance(inputs, Tokens):
        return stream.hidden.shape[:2] == inputs.ids.shape and not stream.maps
    return stream.mask is None
