"""What a backbone provides, and the one loop that writes prompts into its towers.

Shapes: B batch, D prompted layers, N slots, C width, S image side, E feature width.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from benchmark.backbones.sites import (
    AdaptedLayer,
    LayerMap,
    LayerMapper,
    WeightRole,
    projection_name,
)
from benchmark.backbones.substitution import with_substitutes
from benchmark.backbones.towers import Activations, Stream, TextTower, Tokens, Tower
from benchmark.compute.compilation import CompiledBlocks
from benchmark.compute.lanes import lanes_available
from benchmark.compute.runtime import Runtime
from benchmark.config.options import typed_options
from benchmark.data.examples import Text
from benchmark.errors import BenchmarkError
from benchmark.method import Expert, Site, SiteCall
from benchmark.settings import Modality, Settings, TrackName

OTHER: dict[Modality, Modality] = {"image": "text", "text": "image"}

_TEXT_STEP = 16


def _first_layer(inputs: Tensor | Activations | Tokens) -> int:
    """The first that these inputs have not been through."""
    kept = inputs.activations if isinstance(inputs, Tokens) else inputs
    return kept.layer if isinstance(kept, Activations) else 0


class Backbone(ABC):
    """A frozen image tower and text tower, with their preprocessing."""

    label: str
    model: nn.Module
    image: Tower
    text: TextTower
    image_size: int
    mean: Sequence[float]  # of RGB values in 0..1
    std: Sequence[float]
    resample = Image.Resampling.BICUBIC
    cpu_batch: ClassVar[int] = 8
    """Images a pass on a CPU: enough to fill its matrix units, few enough to stay in cache."""
    layer_weights: ClassVar[Mapping[WeightRole, str]] = {}
    """For each role, a pattern for the ends of the names of the layers' weights that have it."""
    constant_weights: ClassVar[str] = "logit_(scale|bias)"
    """A pattern for the names of the weights that no expert trains."""

    repeated_blocks: ClassVar[str | None] = None
    """A pattern for the names of the modules that `--compile` compiles."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Of an outside backbone: settings, as a built-in one has them in its YAML file."""
    ignores: ClassVar[Collection[str]] = ()
    """Of an outside backbone: settings that make no difference to it."""

    @dataclass(frozen=True)
    class Options:
        """An outside backbone's own settings: `--backbone_options.NAME` on the command line."""

    track: ClassVar[TrackName]
    towers_of_query: ClassVar[dict[Modality, tuple[Modality, ...]]]
    """For each kind of query, the towers that encode it."""

    def __init__(self, settings: Settings, files: Sequence[Path], runtime: Runtime) -> None:
        self.settings = settings
        self.options = typed_options(self, settings.backbone_options)
        self.runtime = runtime
        self.files = files
        self.load(files)
        self.model.requires_grad_(False).eval().to(runtime.device)
        runtime.mark_constant(self.model.parameters())
        self.towers: dict[Modality, Tower] = {"image": self.image, "text": self.text}
        self.layers = min(self.image.layers, self.text.layers)
        self._mean = 255 * torch.tensor(self.mean, device=runtime.device)
        self._std = 255 * torch.tensor(self.std, device=runtime.device)
        self._prompted_towers: WeakKeyDictionary[Expert, frozenset[Modality]] = WeakKeyDictionary()
        self._rms: dict[Modality, list[float]] = {}
        self.layer_maps: dict[tuple[Modality, int], LayerMap] = {}
        self.feature_widths: dict[Modality, int] = {}
        for modality in self.towers:
            self._measure_tower(modality)
        self.compiled = CompiledBlocks(self._blocks_to_compile())

    def _blocks_to_compile(self) -> list[nn.Module]:
        if not self.settings.compile:
            return []
        if not self.runtime.on_cuda:
            raise BenchmarkError("--compile is for an NVIDIA GPU. Leave it out here.")
        if not self.repeated_blocks:
            raise BenchmarkError(f"{self.label} names no `repeated_blocks` for --compile.")
        modules = self.model.named_modules()
        return [module for name, module in modules if re.fullmatch(self.repeated_blocks, name)]

    @classmethod
    @abstractmethod
    def locate(cls, settings: Settings) -> list[Path]:
        """The files that define the model, downloaded if need be."""

    @abstractmethod
    def load(self, files: Sequence[Path]) -> None:
        """Set the attributes declared above."""

    def resize(self, image: Image.Image) -> Image.Image:
        return image.resize((self.image_size,) * 2, self.resample)

    def pixels(self, images: Iterable[Image.Image]) -> Tensor:
        """(B, S, S, 3) bytes, which become floats only on the device.

        Pass a generator, so that only one image at a time is held at its full size.
        """
        return torch.from_numpy(np.stack([np.asarray(self.resize(image)) for image in images]))

    def tokens(self, texts: Sequence[Text], expert: Expert | None) -> Tokens:
        """The texts as this expert needs them, with room for its slots."""
        inserted = self.inserted("text", expert)
        prompted = "text" in self.prompted_towers(expert)
        # Overlaid slots lie on the first positions, so a short text is padded to have them.
        least = self.settings.prompts.slots if prompted and not inserted else 0
        if self.settings.model.filler_words and not prompted:
            filler = "X " * self.settings.model.filler_words
            texts = [Text(filler + text.words) for text in texts]
        tokens = self.text.tokenize(texts, inserted, least)
        if not self.runtime.on_cuda:
            return tokens
        # A GPU plans, records and compiles for each shape, so it gets few different ones.
        width = tokens.ids.shape[1]
        rounded = min(math.ceil(width / _TEXT_STEP) * _TEXT_STEP, self.text.room(inserted))
        return self.text.padded(tokens, max(width, rounded))

    def prompted_towers(self, expert: Expert | None) -> frozenset[Modality]:
        if expert is None:
            return frozenset()
        if expert not in self._prompted_towers:
            self._prompted_towers[expert] = frozenset(self.sample_prompts(expert))
        return self._prompted_towers[expert]

    @torch.no_grad()
    def sample_prompts(self, expert: Expert) -> dict[Modality, Tensor]:
        """Each tower's prompt. If that depends on the query, it is for a made-up one."""
        if not expert.reads_features:
            return expert.prompts()
        modes = {part: part.training for part in expert.modules()}
        expert.eval()  # So that no running statistics take in the made-up query.
        prompts: dict[Modality, Tensor] = {}
        for modality, towers in self.towers_of_query.items():
            ones = torch.ones(1, self.feature_widths[modality], device=self.runtime.device)
            given = expert.prompts_for(modality, F.normalize(ones))
            prompts |= {m: prompt for m, prompt in given.items() if m in towers or m not in OTHER}
        for part, training in modes.items():
            part.training = training
        return prompts

    def inserted(self, modality: Modality, expert: Expert | None) -> int:
        """How many tokens this expert adds to a tower."""
        if expert is None or modality not in self.prompted_towers(expert):
            return 0
        prompts = self.settings.prompts
        kind = prompts.image if modality == "image" else prompts.text
        keeps_content = prompts.keep_patches if modality == "image" else prompts.keep_words
        is_inserted = kind == "inserted" or (keeps_content and expert.overwrites)
        return prompts.slots if is_inserted else 0

    def can_use_lanes(self, expert: Expert | None) -> bool:
        """Whether two passes with this expert may run at once. Dropout would draw out of order."""
        is_safe = (expert is None or expert.thread_safe) and not self.model.training
        is_safe = is_safe and not (expert and expert.backbone_weights())
        return is_safe and not self.runtime.on_gpu and lanes_available()

    def encode(
        self,
        modality: Modality,
        inputs: Tensor | Activations | Tokens,
        expert: Expert | None,
        features: Tensor | None = None,
    ) -> Tensor:
        """Unit-length features from one tower alone. Without an expert, they route."""

        def pooled() -> Tensor:
            streams, _ = self.run_towers({modality: inputs}, expert, features)
            return self.towers[modality].pool(streams[modality])

        embeddings = F.normalize(self.with_weights_of(expert, [modality], pooled).float(), dim=-1)
        refined = expert.refine_embeddings(modality, embeddings, features) if expert else embeddings
        return embeddings if refined is embeddings else F.normalize(refined, dim=-1)

    def with_weights_of[Result](
        self, expert: Expert | None, towers: Collection[Modality], work: Callable[[], Result]
    ) -> Result:
        """Do work in these towers with the expert's `backbone_weights`, if it has any."""
        weights = dict(expert.backbone_weights()) if expert else {}
        if not weights:
            return work()
        for name, scale in self.weight_scales(towers).items():
            if name in weights:
                weights[name] = scale * weights[name]
        return with_substitutes(self.model, weights, work)

    def weight_scales(self, towers: Collection[Modality]) -> dict[str, float]:
        """The factors that folding QuickGELU has put on weights of these towers."""
        scales = {}
        for (modality, _), layer in self.layer_maps.items():
            scale = self.towers[modality].mlp_scale
            if modality in towers and scale != 1:
                first = layer.weight_names["mlp_in"]
                scales[first] = scale
                scales[first.removesuffix("weight") + "bias"] = scale
                scales[layer.weight_names["mlp_out"]] = 1 / scale
        return scales

    def run_towers(
        self,
        inputs: dict[Modality, Any],
        expert: Expert | None,
        features: Tensor | None,
        pairing: Tensor | None = None,
    ) -> tuple[dict[Modality, Stream], Tensor | None]:
        """Step the given towers together: write the prompts, fuse, run a layer.

        `features` are the first tower's unprompted ones, a row a query, if the expert reads them.
        `pairing` gives each text's image. An image is encoded once for all its texts until it
        depends on the query; from then on it has a row a text, and no pairing returns.
        """
        streams = {m: self.embed(m, x, self.inserted(m, expert)) for m, x in inputs.items()}
        prompts = self._prompts(expert, next(iter(inputs)), features)
        if pairing is not None and features is not None and expert and expert.adapted:
            streams["image"] = streams["image"].select(pairing)
            pairing = None
        first_layers = {modality: _first_layer(given) for modality, given in inputs.items()}
        layers = max(self.towers[modality].layers for modality in streams)
        for layer in range(layers):
            layer_prompts = {
                modality: prompt[layer] * self._scale(modality, layer)
                for modality, prompt in prompts.items()
                if layer < len(prompt)
            }
            if expert and layer_prompts:
                fused = layer in expert.fused_layers
                per_query = "image" in layer_prompts and layer_prompts["image"].ndim > 2
                if pairing is not None and (fused or per_query):
                    streams["image"] = streams["image"].select(pairing)
                    pairing = None
                streams |= self._write_prompts(streams, layer, layer_prompts, expert)
            for modality, stream in streams.items():
                if first_layers[modality] <= layer < self.towers[modality].layers:
                    streams[modality] = self._adapted_step(
                        modality, stream, layer, expert, features
                    )
        return streams, pairing

    def frozen_layers(self, modality: Modality, expert: Expert) -> int:
        """How many of a tower's first layers this expert leaves as they are."""
        if expert.backbone_weights() or modality in self.prompted_towers(expert):
            return 0
        layers = range(self.towers[modality].layers)
        changed = (n for n in layers if self.layer_maps[modality, n].is_changed_by(expert))
        return next(changed, len(layers))

    def stream_after(self, modality: Modality, inputs: Tensor | Tokens, layers: int) -> Stream:
        """After a frozen tower's first layers."""
        stream = self.embed(modality, inputs, 0)
        for layer in range(layers):
            stream = self._step(modality, stream, layer)
        return stream

    def _prompts(
        self, expert: Expert | None, modality: Modality, features: Tensor | None
    ) -> dict[Modality, Tensor]:
        if expert is None:
            return {}
        prompts = expert.prompts() if features is None else expert.prompts_for(modality, features)
        return prompts if self.settings.prompts.deep else {m: p[:1] for m, p in prompts.items()}

    def normalise(self, pixels: Tensor) -> Tensor:
        """From bytes (B, S, S, 3) to the floats (B, 3, S, S) that the model takes."""
        return ((pixels - self._mean) / self._std).permute(0, 3, 1, 2)

    def embed(self, modality: Modality, inputs: Any, inserted: int) -> Stream:
        if isinstance(inputs, Activations):
            return Stream(inputs.hidden, maps=inputs.maps)
        with self.runtime.autocast():
            inputs = self.normalise(inputs) if modality == "image" else inputs
            stream = self.towers[modality].embed(inputs, inserted)
        if isinstance(inputs, Tokens) and inputs.activations:  # The mask is still the tokens'.
            return replace(stream, hidden=inputs.activations.hidden)
        return stream

    def _step(
        self, modality: Modality, stream: Stream, layer: int, mode: TorchFunctionMode | None = None
    ) -> Stream:
        with self.runtime.autocast(), mode or nullcontext():
            return self.towers[modality].step(stream, layer)

    def _adapted_step(
        self,
        modality: Modality,
        stream: Stream,
        layer: int,
        expert: Expert | None,
        features: Tensor | None,
    ) -> Stream:
        layer_map = self.layer_maps[modality, layer]
        if not (expert and layer_map.is_changed_by(expert)):
            return self._step(modality, stream, layer)
        tower = self.towers[modality]
        new_call = partial(
            SiteCall,
            features=features,
            is_token=tower.is_token(stream),
            summarise=partial(tower.summarise, stream),
        )
        adapted = AdaptedLayer(expert, layer_map, self._weight, tower.mlp_scale, new_call)
        if adapted.sites:  # An expert may treat each row in its own way there.
            stream = replace(stream, one_prompt=False)
        with self.compiled.used(False):  # Every adapted layer would be compiled by itself.
            return self._step(modality, stream, layer, adapted)

    def _weight(self, name: str) -> Tensor:
        """The frozen weight, or the tensor that stands in for it just now."""
        weight: Tensor = attrgetter(name)(self.model)
        return weight

    def _write_prompts(
        self,
        streams: dict[Modality, Stream],
        layer: int,
        prompts: dict[Modality, Tensor],
        expert: Expert,
    ) -> dict[Modality, Stream]:
        """The prompted towers' new streams. Each is read and written once, as either copies it."""
        slots = {}
        for modality in (modality for modality in streams if modality in prompts):
            prompt = prompts[modality]
            present = self.towers[modality].read_slots(streams[modality], layer, prompt.shape[-2])
            slots[modality] = prompt.expand_as(present) if expert.overwrites else present + prompt
        if layer in expert.fused_layers:
            slots = self._fuse(slots, streams, layer, prompts, expert)
        written = {}
        for modality, values in slots.items():
            stream = self.towers[modality].write_slots(streams[modality], layer, values)
            one_prompt = stream.one_prompt and prompts[modality].ndim == 2
            written[modality] = replace(stream, one_prompt=one_prompt)
        return written

    def _fuse(
        self,
        slots: dict[Modality, Tensor],
        streams: dict[Modality, Stream],
        layer: int,
        prompts: dict[Modality, Tensor],
        expert: Expert,
    ) -> dict[Modality, Tensor]:
        # A tower that runs alone, as in retrieval, reads the other's prompt instead of its state.
        shown = prompts | {m: self.towers[m].fusion_source(streams[m], slots[m]) for m in slots}
        return {
            m: expert.fuse(layer, m, own, shown[OTHER[m]], self._scale(m, layer))
            for m, own in slots.items()
        }

    def _scale(self, modality: Modality, layer: int) -> float:
        """The factor on a layer's prompt, which makes its size relative to the tokens' own."""
        scale = self.settings.prompts.scale
        if scale == "least":  # CLIP's image stream shrinks sevenfold in its first layer.
            return min(self._rms[modality][layer : layer + 2])
        scaled = scale == "all" or (scale == "deep" and layer > 0)
        return self._rms[modality][layer] if scaled else 1.0

    @cached_property
    def probe(self) -> dict[Modality, Any]:
        """Fixed inputs. Stored prompts are relative to what these measure, so they never change."""
        blobs = np.random.RandomState(0).randint(0, 256, (6, 6, 3)).astype(np.uint8)
        sentence = Text("a small brown dog sitting next to the table on the left")
        probe: dict[Modality, Any] = {
            "image": self.pixels([Image.fromarray(blobs)]),
            "text": self.text.tokenize([sentence], 0, 0),
        }
        return self.runtime.upload(probe)

    def _measure_tower(self, modality: Modality) -> None:
        """Note each layer's sites and the typical RMS of its input, and the feature's width."""
        tower = self.towers[modality]
        known = {
            id(weight): (role, name)
            for name, weight in self.model.named_parameters()
            for role, pattern in self.layer_weights.items()
            if re.search(f"(?:{pattern})$", name)
        }
        rms = self._rms[modality] = []
        stream = self.embed(modality, self.probe[modality], 0)
        for layer in range(tower.layers):
            of_tokens = stream.hidden.float().square().mean(-1).sqrt()
            rms.append(of_tokens.median().item())  # A mean would follow outliers.
            layer_map = self.layer_maps[modality, layer] = LayerMap(modality, layer)
            stream = self._step(modality, stream, layer, LayerMapper(layer_map, known))
        self.feature_widths[modality] = tower.pool(stream).shape[1]

    @cached_property
    def sites(self) -> dict[str, Site]:
        layers = self.layer_maps.values()
        return {site.name: site for layer in layers for site in layer.sites.values()}

    @cached_property
    def layer_of(self) -> dict[str, int]:
        """The layer of each attention projection, by its name."""
        return {
            name: layer.layer
            for layer in self.layer_maps.values()
            for name in layer.projections.values()
        }

    @cached_property
    def projections(self) -> dict[str, Tensor]:
        """The weight of each attention projection, in the model's own order."""
        named = {projection_name(name): w for name, w in self.model.named_parameters()}
        return {name: weight for name, weight in named.items() if name in self.layer_of}
