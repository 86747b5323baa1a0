"""What a backbone provides, and the one loop that writes prompts into its towers.

Shapes: B batch, D prompted layers, N slots, C width, S image side, K boxes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from benchmark.backbones.towers import Stream, TextTower, Tokens, Tower
from benchmark.data.examples import Text
from benchmark.errors import BenchmarkError
from benchmark.method import Expert
from benchmark.runtime import Runtime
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

    def __init__(self, settings: Settings, files: Sequence[Path], runtime: Runtime) -> None:
        self.settings = settings
        self.runtime = runtime
        self.load(files)
        self.model.requires_grad_(False).eval().to(runtime.device)
        self.towers: dict[Modality, Tower] = {"image": self.image, "text": self.text}
        self.layers = min(self.image.layers, self.text.layers)
        self._mean = 255 * torch.tensor(self.mean, device=runtime.device)
        self._std = 255 * torch.tensor(self.std, device=runtime.device)
        self._rms = self._typical_rms() if settings.prompts.scale != "none" else {}

    @classmethod
    @abstractmethod
    def locate(cls, settings: Settings) -> list[Path]:
        """The files that define the model, downloaded if need be."""

    @abstractmethod
    def load(self, files: Sequence[Path]) -> None:
        """Set the attributes declared above."""

    def resize(self, image: Image.Image) -> Image.Image:
        return image.resize((self.image_size,) * 2, self.resample)

    def pixels(self, images: Sequence[Image.Image]) -> Tensor:
        """(B, S, S, 3) bytes, which become floats only on the device."""
        return torch.from_numpy(np.stack([np.asarray(self.resize(image)) for image in images]))

    def tokens(self, texts: Sequence[Text], expert: Expert | None) -> Tokens:
        inserted = self.inserted("text", expert)
        overlaid = expert is not None and not inserted
        least = self.settings.prompts.slots if overlaid else 0
        return self.text.tokenize(texts, inserted, least)

    def inserted(self, modality: Modality, expert: Expert | None) -> int:
        """How many tokens this expert adds to a tower."""
        prompts = self.settings.prompts
        kind, keep = {
            "image": (prompts.image, prompts.keep_patches),
            "text": (prompts.text, prompts.keep_words),
        }[modality]
        inserts = expert is not None and (kind == "inserted" or (keep and expert.overwrites))
        return prompts.slots if inserts else 0

    def check_fits(self, expert: Expert) -> None:
        """Refuse prompts that this model has no place for."""
        slots = self.settings.prompts.slots
        depth = max(len(prompt) for prompt in expert.prompts().values())
        if depth > self.layers:
            raise BenchmarkError(
                f"{self.label} has {self.layers} layers, fewer than --prompts.depth {depth}."
            )
        inserted = self.inserted("text", expert)
        fits = self.text.room(inserted) >= (3 if inserted else slots)
        probe = self._embed("image", self._probe["image"], self.inserted("image", expert))
        if not fits or self.image.read(probe, 0, slots).shape[1] != slots:
            raise BenchmarkError(f"{self.label} has no room for --prompts.slots {slots}.")

    def encode(self, modality: Modality, inputs: Tensor | Tokens, expert: Expert | None) -> Tensor:
        """Unit-length features from one tower alone. Without an expert, they route."""
        streams, _ = self.run_towers({modality: inputs}, expert)
        return F.normalize(self.towers[modality].pool(streams[modality]).float(), dim=-1)

    def run_towers(
        self, inputs: dict[Modality, Any], expert: Expert | None, pairing: Tensor | None = None
    ) -> tuple[dict[Modality, Stream], Tensor | None]:
        """Step the given towers together: write the prompts, fuse, run a layer.

        `pairing` gives each text's image. An image is encoded once for all its texts until a
        fusion makes it depend on them; from then on it has a row a text, and no pairing returns.
        """
        streams = {m: self._embed(m, x, self.inserted(m, expert)) for m, x in inputs.items()}
        prompts = expert.prompts() if expert else {}
        depth = len(prompts["text"]) if expert else 0
        if not self.settings.prompts.deep:
            depth = min(depth, 1)
        for layer in range(max(self.towers[m].layers for m in streams)):
            if expert and layer < depth:
                now = {m: prompt[layer] * self._scale(m, layer) for m, prompt in prompts.items()}
                streams = {m: self._prompt(m, s, layer, now[m], expert) for m, s in streams.items()}
                if layer in expert.fused_layers:
                    if pairing is not None:
                        streams["image"], pairing = streams["image"].select(pairing), None
                    streams = self._fuse(streams, layer, now, expert)
            streams = {m: self._step(m, stream, layer) for m, stream in streams.items()}
        return streams, pairing

    def normalise(self, pixels: Tensor) -> Tensor:
        return ((pixels - self._mean) / self._std).permute(0, 3, 1, 2)

    def _embed(self, modality: Modality, inputs: Any, inserted: int) -> Stream:
        with self.runtime.mixed():
            inputs = self.normalise(inputs) if modality == "image" else inputs
            return self.towers[modality].embed(inputs, inserted)

    def _step(self, modality: Modality, stream: Stream, layer: int) -> Stream:
        tower = self.towers[modality]
        with self.runtime.mixed():
            return tower.step(stream, layer) if layer < tower.layers else stream

    def _prompt(
        self, modality: Modality, stream: Stream, layer: int, prompt: Tensor, expert: Expert
    ) -> Stream:
        tower = self.towers[modality]
        slots = tower.read(stream, layer, len(prompt))
        slots = prompt.expand_as(slots) if expert.overwrites else slots + prompt
        return tower.write(stream, layer, slots)

    def _fuse(
        self,
        streams: dict[Modality, Stream],
        layer: int,
        prompts: dict[Modality, Tensor],
        expert: Expert,
    ) -> dict[Modality, Stream]:
        count = self.settings.prompts.slots
        # A tower that runs alone, as in retrieval, reads the other's prompt instead of its state.
        shown = prompts | {m: self.towers[m].show(s, layer, count) for m, s in streams.items()}
        fused = {}
        for modality, stream in streams.items():
            tower, scale = self.towers[modality], self._scale(modality, layer)
            slots = tower.read(stream, layer, count)
            slots = expert.fuse(layer, modality, slots, shown[OTHER[modality]], scale)
            fused[modality] = tower.write(stream, layer, slots)
        return fused

    def _scale(self, modality: Modality, layer: int) -> float:
        scale = self.settings.prompts.scale
        scaled = scale == "all" or (scale == "deep" and layer > 0)
        return self._rms[modality][layer] if scaled else 1.0

    @cached_property
    def _probe(self) -> dict[Modality, Any]:
        """Fixed inputs. Stored prompts are relative to what these measure, so they never change."""
        blobs = np.random.RandomState(0).randint(0, 256, (6, 6, 3)).astype(np.uint8)
        sentence = Text("a small brown dog sitting next to the table on the left")
        probe: dict[Modality, Any] = {
            "image": self.pixels([Image.fromarray(blobs)]),
            "text": self.tokens([sentence], None),
        }
        return self.runtime.upload(probe)

    def _typical_rms(self) -> dict[Modality, list[float]]:
        """The median RMS of unprompted tokens before each layer. A mean would follow outliers."""
        measured: dict[Modality, list[float]] = {"image": [], "text": []}
        for modality, values in measured.items():
            stream = self._embed(modality, self._probe[modality], 0)
            for layer in range(self.layers):
                values.append(stream.hidden.float().square().mean(-1).sqrt().median().item())
                stream = self._step(modality, stream, layer)
        return measured


class RetrievalBackbone(Backbone):
    logit_scale: float


class Pairs(NamedTuple):
    """Expressions with the distinct images that they refer to."""

    pixels: Tensor
    tokens: Tokens
    pairing: Tensor | None  # (B,): each text's row of `pixels`; None when they are in step


class GroundingBackbone(Backbone):
    def run_pairs(
        self, pairs: Pairs, expert: Expert | None
    ) -> tuple[dict[Modality, Stream], Tensor | None]:
        """In grounding the towers run side by side, and so may see each other."""
        return self.run_towers({"image": pairs.pixels, "text": pairs.tokens}, expert, pairs.pairing)

    @abstractmethod
    def targets(self, boxes: Tensor, sizes: Tensor, mirrored: Tensor) -> tuple[Tensor, ...]:
        """Training targets, a row a sample, from (x, y, w, h) boxes in images of (w, h) sizes.

        They carry the whole batch's normalisers, so the losses of its parts add up to its loss.
        """

    @abstractmethod
    def losses(
        self, pairs: Pairs, targets: Sequence[Tensor], expert: Expert | None
    ) -> dict[str, Tensor]: ...

    @abstractmethod
    def detect(self, pairs: Pairs, expert: Expert | None) -> Tensor:
        """(B, TOP_BOXES, 5): corners in 0..1 and a score, best first.

        An absent box is all zeros. A prediction that is not finite shows here too.
        """
