import numpy as np
import pytest
from PIL import ExifTags, Image

from benchmark.data import photos
from benchmark.storage import Cache
from tests.support import formats
from tests.support.commands import refusal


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
    path = root / formats.ITEMS[-1].path()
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
    Image.new("1", (photos.MOST_PIXELS // 1000 + 1, 1000)).save(tmp_path / "a.png")
    assert "over the limit" in checked(tmp_path / "a.png")


def test_a_photo_is_read_again_only_when_it_changed(tmp_path, monkeypatch):
    formats.photo(0).save(path := tmp_path / "a.jpg")
    first = checked(path)
    with monkeypatch.context() as patched:
        patched.setattr(photos, "_check", None)
        assert checked(path) == first
    formats.photo(1).save(path)
    assert checked(path).digest != first.digest
