"""An image file as upright 8-bit RGB, within a bounded amount of memory."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

MOST_PIXELS = 80_000_000

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")  # Pillow's EPS reader starts a program.
# A larger image is reduced as it is opened. That leaves twice the side that any model reads.
_LARGE_PIXELS = 4096 * 4096
_one_large_image = threading.Lock()
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnusableImageError(Exception):
    """The message says why, as in "it is over the limit"."""


class DamagedImageError(UnusableImageError):
    """The file is there, and does not decode."""


@contextmanager
def _opened(path: str) -> Iterator[ImageFile.ImageFile]:
    too_large = UnusableImageError(f"it is over the limit of {MOST_PIXELS:,} pixels")
    try:
        # Given a path, Pillow would map a raw TIFF into memory, and scramble it if it is rotated.
        with open(path, "rb") as file, Image.open(file, formats=_FORMATS) as image:
            pixels = image.width * image.height
            if pixels > MOST_PIXELS:
                raise too_large
            with _one_large_image if pixels > _LARGE_PIXELS else nullcontext():
                yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise DamagedImageError(f"it is none of {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise DamagedImageError(str(error)) from error


def _orientation(image: ImageFile.ImageFile) -> int:
    """The EXIF rotation that is still to do. Pillow itself turns a TIFF while it loads it."""
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def examine(path: str) -> tuple[tuple[int, int], int]:
    """Decode a file to its end. Returns its size before any rotation, and its EXIF orientation."""
    with _opened(path) as image:
        size = image.size
        is_reduced = image.draft("RGB", (1, 1))  # A reduced decode still reads all of a JPEG.
        _require_clear_scale(image)
        orientation = _orientation(image)
        return size if is_reduced else image.size, orientation


def _require_clear_scale(image: ImageFile.ImageFile) -> None:
    """Beyond 8 bits a file does not say which value is white, so only the usual scales are read."""
    advice = "Save it with 8 bits a channel"
    if image.mode == "I":
        raise UnusableImageError(f"its pixels are signed or 32-bit integers. {advice}")
    if image.mode == "F":
        values = np.asarray(image)
        if not 0 <= values.min() <= values.max() <= 1:
            raise UnusableImageError(f"its pixels are floats beyond 0 to 1. {advice}")
        return
    if image.mode.startswith("I;16"):
        brightest = np.asarray(image).max() / 257
    elif image.format in ("PNG", "TIFF") and ";16" in str(image.tile):  # Pillow keeps 8 bits.
        brightest = np.asarray(image.convert("RGB")).max()
    else:
        return
    if 0 < brightest < 64:
        raise UnusableImageError(
            f"it uses at most 14 of its 16 bits, and would be nearly black. {advice}"
        )


def decode(path: str, least_side: int | None = None, upright: bool = False) -> Image.Image:
    """With `least_side`, a JPEG may come smaller, for speed. A very large image always does."""
    with _opened(path) as image:
        if least_side:
            image.draft("RGB", (least_side, least_side))
        orientation = _orientation(image)
        rgb = on_white(image)
        if rgb.width * rgb.height > _LARGE_PIXELS:
            rgb = rgb.reduce(math.ceil(math.sqrt(rgb.width * rgb.height / _LARGE_PIXELS)))
    return rgb.transpose(_TO_UPRIGHT[orientation]) if upright and orientation != 1 else rgb


def on_white(image: Image.Image) -> Image.Image:
    """As 8-bit RGB, with white behind what is transparent."""
    if image.mode.startswith("I;16"):  # A plain conversion clips these to white.
        image = image.convert("I").point(lambda value: value / 257)
    elif image.mode == "F":
        image = image.point(lambda value: value * 255 + 0.5)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
