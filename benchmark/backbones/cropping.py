"""CLIP's preprocessing: scale the shorter side, and cut out the middle."""

from collections.abc import Callable

from PIL import Image, ImageOps

_MOST_ELONGATED = 20


def centre_crop(
    image: Image.Image,
    shorter_side: int,
    side: int,
    resample: Image.Resampling,
    rounding: Callable[[float], int],
) -> Image.Image:
    """`rounding` places an odd margin: torchvision rounds it, and transformers cuts it off."""
    if max(image.size) > _MOST_ELONGATED * min(image.size):  # Too large to resize whole.
        return ImageOps.fit(image, (side, side), resample)
    width, height = (int(shorter_side * length / min(image.size)) for length in image.size)
    left = rounding((width - side) / 2)
    top = rounding((height - side) / 2)
    return image.resize((width, height), resample).crop((left, top, left + side, top + side))
