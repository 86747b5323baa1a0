"""SigLIP with images padded to a square, instead of squeezed into one."""

from dataclasses import dataclass
from typing import Literal

from PIL import Image, ImageOps

from benchmark.backbones.siglip import Siglip


class LetterboxedSiglip(Siglip):
    label = "SigLIP, letterboxed"

    @dataclass(frozen=True)
    class Options(Siglip.Options):
        fill: Literal["black", "grey", "white"] = "grey"

    def resize(self, image: Image.Image) -> Image.Image:
        size = self.image_size, self.image_size
        return ImageOps.pad(image, size, self.resample, self.options.fill)
