import struct
import weakref
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from benchmark.backbones.encoding import encode_all
from benchmark.data import decoding, photos
from benchmark.utils.storage import Cache
from tests.support import formats, parts
from tests.support.commands import call, refusal


def checked(path):
    return photos.check_photos([str(path)], path.parent, Cache(None))[str(path)]


@pytest.mark.parametrize(
    ("mode", "format_"),
    [
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("RGB", "PNG"),
        ("I;16", "PNG"),
    ],
)
def test_any_mode_under_any_name_is_read_as_rgb(tmp_path, mode, format_):
    grey = Image.new("L", (40, 30), 102)
    image = (
        Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
        if mode == "I;16"
        else grey.convert(mode)
    )
    image.save(path := tmp_path / "a.jpg", format_)
    opened = checked(path).photo("a", str(path), None, published=False).open()
    assert (opened.mode, opened.size) == ("RGB", (40, 30))
    assert np.abs(np.asarray(opened) - 102.0).max() <= 2


@pytest.mark.parametrize(
    ("published", "annotated", "red_at"),
    [
        (False, None, (25, 5)),
        (True, (30, 40), (25, 5)),
        (True, (40, 30), (5, 5)),
        (True, None, (5, 5)),
    ],
)
def test_an_exif_rotation_follows_the_frame_of_the_boxes(tmp_path, published, annotated, red_at):
    image, exif = Image.new("RGB", (40, 30)), Image.Exif()
    image.paste("red", (0, 0, 12, 12))
    exif[ExifTags.Base.Orientation] = 6
    image.save(path := tmp_path / "a.jpg", exif=exif)
    photo = checked(path).photo("a", str(path), annotated, published)
    assert photo.open().size == photo.size == (annotated or photo.size)
    assert photo.open().getpixel(red_at)[0] > 200


@pytest.mark.parametrize("damage", ["truncated", "missing", "html", "resized"])
def test_a_bad_photo_in_the_last_task_is_named_before_training(small, root, tmp_path, damage):
    path = root / formats.ITEMS[-1 if damage in ("missing", "resized") else -4].path()
    content = path.read_bytes()
    path.unlink()
    if damage == "resized":
        formats.photo(0, (160, 120)).save(path)
    elif damage != "missing":
        path.write_bytes(content[:-200] if damage == "truncated" else b"<html>")
    assert path.name in refusal(
        "run", **small("owlvit", suite="refcoco", data=formats.mdetr(root)), out="run"
    )
    assert not (tmp_path / "run").exists()


def test_a_photo_over_the_limit_is_refused(tmp_path):
    Image.new("1", (decoding.MOST_PIXELS // 1000 + 1, 1000)).save(tmp_path / "a.png")
    assert "over the limit" in str(checked(tmp_path / "a.png"))


def test_a_photo_is_read_again_only_when_it_changed(tmp_path, monkeypatch):
    formats.photo(0).save(path := tmp_path / "a.jpg")
    first = checked(path)
    with monkeypatch.context() as patched:
        patched.setattr(photos, "_check", None)
        assert checked(path) == first
    formats.photo(1).save(path)
    assert checked(path).digest != first.digest


def opened(path):
    photo = checked(path).photo("a", str(path), None, published=False)
    assert photo.open().size == photo.size
    return np.asarray(photo.open())


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {}),
        ("a.tif", {"compression": "tiff_lzw"}),
        ("a.png", {}),
        ("a.webp", {"lossless": True}),
    ],
)
def test_every_format_is_turned_upright_once(tmp_path, name, options, mode, orientation):
    stored = formats.photo(0, (40, 30)).convert(mode)
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    stored.save(tmp_path / name, exif=stored.getexif(), **options)
    assert np.array_equal(opened(tmp_path / name), ImageOps.exif_transpose(stored).convert("RGB"))


def test_a_tag_that_pillow_cannot_write_back_does_not_matter(tmp_path):
    """The orientation is 6, and the GPS altitude is a signed -5/1."""
    entry = struct.Struct("<HHII").pack
    main = struct.pack("<H", 2) + entry(274, 3, 1, 6) + entry(34853, 4, 1, 38) + bytes(4)
    gps = struct.pack("<H", 1) + entry(6, 10, 1, 56) + bytes(4) + struct.pack("<ii", -5, 1)
    exif = b"Exif\0\0II*\0" + struct.pack("<I", 8) + main + gps
    formats.photo(0, (40, 30)).save(tmp_path / "a.jpg", exif=exif)
    assert opened(tmp_path / "a.jpg").shape == (40, 30, 3)


def test_floats_from_0_to_1_are_grey_levels(tmp_path):
    Image.fromarray(np.float32([[0, 0.4, 1]])).save(tmp_path / "a.tif")
    assert opened(tmp_path / "a.tif")[0, :, 0].tolist() == [0, 102, 255]


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.float32([[0, 255]]), "floats beyond"),
        (np.float32([[0, np.nan]]), "floats beyond"),
        (np.int32([[0, 2**30]]), "32-bit"),
        (np.uint16([[0, 4095]]), "nearly black"),
        (np.uint16([[0, 16383]]), "nearly black"),
    ],
)
def test_pixels_on_an_unclear_scale_are_named(tmp_path, pixels, cause):
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    assert cause in str(checked(tmp_path / "a.tif"))


@pytest.mark.parametrize("value", [4095, 65535])
def test_colour_in_16_bits_must_use_them(tmp_path, value):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    pixel = b"IDAT" + zlib.compress(b"\0" + struct.pack(">3H", value, 0, 0))
    (tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixel, b"IEND")))
    )
    assert ("nearly black" in str(checked(tmp_path / "a.png"))) == (value == 4095)


def test_a_very_large_photo_opens_smaller(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_LARGE_PIXELS", 1200)
    formats.photo(0).save(path := tmp_path / "a.png")
    photo = checked(path).photo("a", str(path), None, published=False)
    assert (photo.size, photo.open().size) == ((80, 60), (40, 30))


def test_a_batch_holds_few_photos_at_their_full_size(small):
    held, counts = [], []

    def open_one():
        held.append(weakref.ref(image := formats.photo(0)))
        counts.append(sum(reference() is not None for reference in held))
        return image

    backbone = parts.build(small("siglip")).backbone
    encode_all(backbone, "image", [SimpleNamespace(open=open_one)] * 8, None)
    assert max(counts) <= 2


@pytest.mark.parametrize(("damaged", "status"), [(1, 0), (2, 1)])
def test_a_published_set_may_have_a_damaged_training_photo(root, damaged, status):
    for item in formats.ITEMS[1::2][:damaged]:
        (root / item.path()).write_bytes((root / item.path()).read_bytes()[:-200])
    found, _, err = call("data", "inspect", suite="coco", data=formats.coco(root))
    assert (found, "Left out 1 damaged training photo" in err) == (status, not status)
    own = {"suite": formats.own_suite("retrieval"), "data": formats.table(root)}
    assert call("data", "inspect", **own)[0] == 1
