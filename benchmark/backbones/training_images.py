"""A task's images for training: augmented, and kept in memory from one epoch to the next."""

import math
import random
import threading
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from benchmark.backbones.base import Backbone
from benchmark.backbones.keep_budget import KeepBudget
from benchmark.data.examples import Picture

_JPEG_REDUCTIONS = (8, 4, 2)


class TrainingImages:
    """Images are kept until `keep_gb` is full. A kept one has the same bits as a fresh one."""

    def __init__(self, backbone: Backbone, budget: KeepBudget) -> None:
        self.backbone = backbone
        self.budget = budget
        settings = backbone.settings
        self.train = settings.train
        self.least_crop = settings.train.crop if backbone.track == "retrieval" else None
        self.are_augmented = bool(self.least_crop or self.train.mirror)
        self._images: dict[Hashable, Image.Image] = {}
        self._lock = threading.Lock()

    def load(self, pictures: Sequence[Picture], seed: int) -> tuple[Tensor, Tensor]:
        """The pixels, and which of the images are mirrored. It runs in a thread."""
        rng = random.Random(seed)
        images, mirrored = zip(
            *(self._augmented(picture, rng) for picture in pictures), strict=True
        )
        return torch.from_numpy(np.stack(images)), torch.tensor(mirrored)

    def _augmented(self, picture: Picture, rng: random.Random) -> tuple[NDArray[np.uint8], bool]:
        backbone = self.backbone
        crop = self.least_crop and random_crop(picture.size, self.least_crop, rng)
        is_mirrored = self.train.mirror and rng.random() < 0.5

        def prepared() -> Image.Image:
            image = self._cropped(picture, crop) if crop else picture.open(backbone.image_size)
            return backbone.resize(ImageOps.mirror(image) if is_mirrored else image)

        image = prepared() if crop else self._kept((picture.digest, is_mirrored), prepared)
        return np.asarray(image), is_mirrored

    def _cropped(self, picture: Picture, corners: Sequence[float]) -> Image.Image:
        left, top, right, bottom = corners
        side = self.backbone.image_size
        needed = math.ceil(side / min(right - left, bottom - top))
        # A JPEG decodes at a few sizes only, and each of those is kept.
        sides = (min(picture.size) // reduction for reduction in _JPEG_REDUCTIONS)
        least_side = next((shorter for shorter in sides if shorter >= needed), None)
        image = self._kept((picture.digest, "whole", least_side), lambda: picture.open(least_side))
        width, height = image.size
        box = left * width, top * height, right * width, bottom * height
        return image.resize((side, side), self.backbone.resample, box)

    def _kept(self, key: Hashable, make: Callable[[], Image.Image]) -> Image.Image:
        if key in self._images:
            return self._images[key]
        image = make()
        size = 4 * image.width * image.height  # Pillow pads a pixel to four bytes.
        with self._lock:  # Another thread may have made it meanwhile.
            if key not in self._images and self.budget.take(size):
                self._images[key] = image
        return image


def random_crop(
    size: tuple[int, int], least_area: float, rng: random.Random
) -> tuple[float, float, float, float]:
    """Corners in 0..1 of a crop with an aspect ratio from 3:4 to 4:3.

    torchvision's version draws from the global generator, which loader threads cannot share.
    """
    shape = size[0] / size[1]
    for _ in range(10):
        area = rng.uniform(least_area, 1)
        ratio = (4 / 3) ** rng.uniform(-1, 1)
        width = math.sqrt(area * ratio / shape)
        height = math.sqrt(area / ratio * shape)
        if width <= 1 and height <= 1:
            left = rng.uniform(0, 1 - width)
            top = rng.uniform(0, 1 - height)
            return left, top, left + width, top + height
    return 0, 0, 1, 1
