"""What a backbone provides, and the one loop that writes prompts into its towers.

Shapes: B batch, D prompted layers, N slots, C width, S image side, E feature width.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from benchmark.backbones.projections import AdaptedProjections
from benchmark.backbones.towers import Stream, TextTower, Tokens, Tower
from benchmark.compute.lanes import lanes_available
from benchmark.compute.runtime import Runtime
from benchmark.data.examples import Text
from benchmark.errors import BenchmarkError
from benchmark.method import Expert
from benchmark.settings import Modality, Settings

OTHER: dict[Modality, Modality] = {"image": "text", "text": "image"}
TOP_BOXES = 10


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
    attention_weights: ClassVar[str]
    """A pattern for the ends of the names of both towers' attention projections."""

    towers_of_query: ClassVar[dict[Modality, tuple[Modality, ...]]]
    """For each kind of query, the towers that encode it."""

    def __init__(self, settings: Settings, files: Sequence[Path], runtime: Runtime) -> None:
        self.settings = settings
        self.runtime = runtime
        self.load(files)
        self.model.requires_grad_(False).eval().to(runtime.device)
        runtime.mark_constant(self.model.parameters())
        self.towers: dict[Modality, Tower] = {"image": self.image, "text": self.text}
        self.layers = min(self.image.layers, self.text.layers)
        self._mean = 255 * torch.tensor(self.mean, device=runtime.device)
        self._std = 255 * torch.tensor(self.std, device=runtime.device)
        self.projections = {
            name.replace(".", "/"): weight  # An expert's ParameterDict takes no dots.
            for name, weight in self.model.named_parameters()
            if re.search(f"(?:{self.attention_weights})$", name)
        }
        self.layer_of: dict[str, int] = {}
        self._prompted_towers: WeakKeyDictionary[Expert, frozenset[Modality]] = WeakKeyDictionary()
        self._rms, self.feature_widths = self._measure_towers()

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
        return self.text.tokenize(texts, inserted, least)

    def prompted_towers(self, expert: Expert | None) -> frozenset[Modality]:
        if expert is None:
            return frozenset()
        if expert not in self._prompted_towers:
            self._prompted_towers[expert] = frozenset(self._sample_prompts(expert))
        return self._prompted_towers[expert]

    @torch.no_grad()
    def _sample_prompts(self, expert: Expert) -> dict[Modality, Tensor]:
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
        return is_safe and not self.runtime.on_gpu and lanes_available()

    def check_fits(self, expert: Expert) -> None:
        """Refuse prompts that this model has no place for."""
        slots = self.settings.prompts.slots
        prompts = self._sample_prompts(expert)
        for modality, prompt in prompts.items():
            is_per_query = expert.reads_features and prompt.ndim == 4
            layer_shape = prompt.shape[2:] if is_per_query else prompt.shape[1:]
            if modality not in OTHER or layer_shape != (slots, self.towers[modality].width):
                raise BenchmarkError(
                    f"The method's {modality!r} prompt has the shape {tuple(prompt.shape)}. It "
                    "must be (layers, setup.slots, setup.widths[tower]), for 'image' or 'text'."
                )
        if any(layer >= len(prompts.get(m, ())) for layer in expert.fused_layers for m in OTHER):
            raise BenchmarkError("A fused layer needs a prompt in both towers.")
        depth = max(map(len, prompts.values()), default=0)
        if depth > self.layers:
            raise BenchmarkError(
                f"{self.label} has {self.layers} layers, fewer than --prompts.depth {depth}."
            )
        inserted = self.inserted("text", expert)
        fits = self.text.room(inserted) >= (3 if inserted else slots)
        probe = self._embed("image", self._probe["image"], self.inserted("image", expert))
        if prompts and (not fits or self.image.read_slots(probe, 0, slots).shape[1] != slots):
            raise BenchmarkError(f"{self.label} has no room for --prompts.slots {slots}.")

    def encode(
        self,
        modality: Modality,
        inputs: Tensor | Tokens,
        expert: Expert | None,
        features: Tensor | None = None,
    ) -> Tensor:
        """Unit-length features from one tower alone. Without an expert, they route."""
        streams, _ = self.run_towers({modality: inputs}, expert, features)
        return F.normalize(self.towers[modality].pool(streams[modality]).float(), dim=-1)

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
        streams = {m: self._embed(m, x, self.inserted(m, expert)) for m, x in inputs.items()}
        prompts = self._prompts(expert, next(iter(inputs)), features)
        adapted = None
        if expert and expert.adapted:
            weights = {name: self.projections[name] for name in expert.adapted}
            adapted = AdaptedProjections(weights, expert.adapt)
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
                for modality in inputs:
                    if modality in layer_prompts:
                        streams[modality] = self._write_prompt(
                            modality, streams[modality], layer, layer_prompts[modality], expert
                        )
                if fused:
                    streams = self._fuse(streams, layer, layer_prompts, expert)
            streams = {m: self._step(m, stream, layer, adapted) for m, stream in streams.items()}
        return streams, pairing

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

    def _embed(self, modality: Modality, inputs: Any, inserted: int) -> Stream:
        with self.runtime.autocast():
            inputs = self.normalise(inputs) if modality == "image" else inputs
            return self.towers[modality].embed(inputs, inserted)

    def _step(
        self,
        modality: Modality,
        stream: Stream,
        layer: int,
        adapted: AdaptedProjections | None = None,
    ) -> Stream:
        tower = self.towers[modality]
        with self.runtime.autocast(), adapted or nullcontext():
            return tower.step(stream, layer) if layer < tower.layers else stream

    def _write_prompt(
        self, modality: Modality, stream: Stream, layer: int, prompt: Tensor, expert: Expert
    ) -> Stream:
        tower = self.towers[modality]
        slots = tower.read_slots(stream, layer, prompt.shape[-2])
        slots = prompt.expand_as(slots) if expert.overwrites else slots + prompt
        return replace(tower.write_slots(stream, layer, slots), one_prompt=prompt.ndim == 2)

    def _fuse(
        self,
        streams: dict[Modality, Stream],
        layer: int,
        prompts: dict[Modality, Tensor],
        expert: Expert,
    ) -> dict[Modality, Stream]:
        count = self.settings.prompts.slots
        # A tower that runs alone, as in retrieval, reads the other's prompt instead of its state.
        shown = prompts | {
            m: self.towers[m].fusion_source(s, layer, count) for m, s in streams.items()
        }
        fused = {}
        for modality, stream in streams.items():
            tower = self.towers[modality]
            scale = self._scale(modality, layer)
            slots = tower.read_slots(stream, layer, count)
            slots = expert.fuse(layer, modality, slots, shown[OTHER[modality]], scale)
            fused[modality] = tower.write_slots(stream, layer, slots)
        return fused

    def _scale(self, modality: Modality, layer: int) -> float:
        """The factor on a layer's prompt, which makes its size relative to the tokens' own."""
        scale = self.settings.prompts.scale
        if scale == "least":  # CLIP's image stream shrinks sevenfold in its first layer.
            return min(self._rms[modality][layer : layer + 2])
        scaled = scale == "all" or (scale == "deep" and layer > 0)
        return self._rms[modality][layer] if scaled else 1.0

    @cached_property
    def _probe(self) -> dict[Modality, Any]:
        """Fixed inputs. Stored prompts are relative to what these measure, so they never change."""
        blobs = np.random.RandomState(0).randint(0, 256, (6, 6, 3)).astype(np.uint8)
        sentence = Text("a small brown dog sitting next to the table on the left")
        probe: dict[Modality, Any] = {
            "image": self.pixels([Image.fromarray(blobs)]),
            "text": self.text.tokenize([sentence], 0, 0),
        }
        return self.runtime.upload(probe)

    def _measure_towers(self) -> tuple[dict[Modality, list[float]], dict[Modality, int]]:
        """The typical RMS of unprompted tokens before each layer, and the features' widths."""
        rms: dict[Modality, list[float]] = {"image": [], "text": []}
        widths = {}
        for modality, tower in self.towers.items():
            stream = self._embed(modality, self._probe[modality], 0)
            for layer in range(tower.layers):
                of_tokens = stream.hidden.float().square().mean(-1).sqrt()
                rms[modality].append(of_tokens.median().item())  # A mean would follow outliers.
                noting = AdaptedProjections(self.projections, partial(self._note_layer, layer))
                stream = self._step(modality, stream, layer, noting)
            widths[modality] = tower.pool(stream).shape[1]
        return rms, widths

    def _note_layer(self, layer: int, projection: str, inputs: Tensor) -> Tensor:
        """An update of zero. Names alone do not say in which layer a weight is used."""
        self.layer_of[projection] = layer
        return inputs.new_zeros(len(self.projections[projection]))


class RetrievalBackbone(Backbone):
    """Embeds images and texts apart, in one space."""

    logit_scale: float  # the factor on cosines in the contrastive loss
    towers_of_query: ClassVar = {"image": ("image",), "text": ("text",)}


class Pairs(NamedTuple):
    """Expressions with the distinct images that they refer to."""

    pixels: Tensor
    tokens: Tokens
    pairing: Tensor | None  # (B,): each text's row of `pixels`; None when they are in step
    features: Tensor | None = None  # (B, E): of each text's image, for an expert that reads them


class GroundingBackbone(Backbone):
    """Finds the boxes that fit an expression."""

    towers_of_query: ClassVar = {"image": ("image", "text")}

    def run_pairs(
        self, pairs: Pairs, expert: Expert | None
    ) -> tuple[dict[Modality, Stream], Tensor | None]:
        """In grounding the towers run side by side, and so may see each other."""
        inputs: dict[Modality, Any] = {"image": pairs.pixels, "text": pairs.tokens}
        return self.run_towers(inputs, expert, pairs.features, pairs.pairing)

    def rescoring(self, expert: Expert, tokens: Tokens, boxes: Tensor, logits: Tensor) -> Tensor:
        """What the expert adds to the logits (B, P) of boxes (B, P, 4) with corners in 0..1."""
        embedded = self._embed("text", tokens, 0).hidden.float()
        places = torch.arange(embedded.shape[1], device=embedded.device)
        is_word = (places >= self.text.start_tokens) & (places < tokens.lengths[:, None] - 1)
        candidates = boxes.detach().clamp(0, 1), logits.detach()
        return expert.rescore(*candidates, embedded * is_word[..., None])

    @abstractmethod
    def targets(self, boxes: Tensor, sizes: Tensor, mirrored: Tensor) -> tuple[Tensor, ...]:
        """Training targets, a row a sample, from (x, y, w, h) boxes in images of (w, h) sizes.

        They carry the whole batch's normalisers, so the losses of its parts add up to its loss.
        """

    @abstractmethod
    def losses(
        self, pairs: Pairs, targets: Sequence[Tensor], expert: Expert | None
    ) -> dict[str, Tensor]:
        """The model's own detection losses, by name."""

    @abstractmethod
    def detect(self, pairs: Pairs, expert: Expert | None) -> Tensor:
        """(B, TOP_BOXES, 5): corners in 0..1 and a score, best first.

        An absent box is all zeros. A prediction that is not finite shows here too.
        """
