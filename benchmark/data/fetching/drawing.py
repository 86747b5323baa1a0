"""From a publisher's original to the JPEG that the small benchmarks hold."""

import io
from pathlib import Path

import resvg_py
from PIL import Image, ImageOps

from benchmark.data.decoding import on_white
from benchmark.errors import BenchmarkError

_SHORT_SIDE = 224
_JPEG_QUALITY = 85
_TANGRAM_DRAWN_AT = 896  # Larger than needed, so that cutting it to the shape is precise.
_TANGRAM_MARGIN = 1.06


def as_jpeg(image: Image.Image) -> bytes:
    image.info.clear()  # Pillow would save the original's comment.
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    return buffer.getvalue()


def reduced(image: Image.Image) -> Image.Image:
    """To a short side of 224 pixels, and never enlarged."""
    factor = min(1, _SHORT_SIDE / min(image.size))
    size = round(image.width * factor), round(image.height * factor)
    return image.resize(size, Image.Resampling.BICUBIC)


def draw_emoji(path: Path) -> Image.Image:
    return reduced(_draw_svg(path, _SHORT_SIDE))


def draw_tangram(path: Path) -> Image.Image:
    """Black pieces, cut to the shape and centred in a square."""
    image = _draw_svg(path, _TANGRAM_DRAWN_AT, "polygon { fill: black }")
    shape = image.crop(ImageOps.invert(image).getbbox())
    side = round(_TANGRAM_MARGIN * max(shape.size))
    square = Image.new("RGB", (side, side), "white")
    square.paste(shape, ((side - shape.width) // 2, (side - shape.height) // 2))
    return reduced(square)


def _draw_svg(path: Path, width: int, style: str | None = None) -> Image.Image:
    try:
        png = resvg_py.svg_to_bytes(
            path.read_text(encoding="utf-8"), width=width, style_sheet=style, skip_system_fonts=True
        )
    except ValueError as error:
        raise BenchmarkError(f"Cannot draw {path}: {error}") from error
    with Image.open(io.BytesIO(png), formats=["PNG"]) as drawn:
        return on_white(drawn)
