"""A table's boxes, from the form and units that they are written in to x, y, w, h in pixels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmark.data.annotations import Annotations
from benchmark.data.examples import Box
from benchmark.errors import BenchmarkError
from benchmark.settings import BoxForm, DatasetSettings

_FULL_SIDE = {"percent": 100, "fractions": 1}
_PERCENT_SLACK = 2


class BoxFormat(NamedTuple):
    form: BoxForm = "xywh"
    units: str = "pixels"

    def in_pixels(self, box: Box, size: tuple[int, int]) -> Box:
        x, y, width, height = _as_xywh(box, self.form)
        if self.units == "pixels":
            return x, y, width, height
        across, down = (side / _FULL_SIDE[self.units] for side in size)
        return x * across, y * down, width * across, height * down


def _as_xywh(box: Box, form: BoxForm) -> Box:
    x, y, third, fourth = box
    if form == "corners":
        return x, y, third - x, fourth - y
    if form == "centre":
        return x - third / 2, y - fourth / 2, third, fourth
    return box


def box_format(
    annotations: Annotations, sizes: Iterable[tuple[int, int]], stated: DatasetSettings
) -> BoxFormat:
    """What the suite states. What it leaves open must be clear from the boxes and photo sizes."""
    boxes = [record.box for record in annotations.records if record.box]
    if not boxes:
        return BoxFormat()
    form = _form(boxes, annotations.box_form, stated)
    if stated.box_units is None and _could_be_percent(boxes, form, sizes):
        raise BenchmarkError(
            "Every box lies within 100 x 100, so they could be percentages. Say what they are, "
            "with dataset.box_units: pixels, percent or fractions."
        )
    return BoxFormat(form, stated.box_units or "pixels")


def _form(boxes: Sequence[Box], of_columns: BoxForm | None, stated: DatasetSettings) -> BoxForm:
    if of_columns == "corners":
        if stated.box_form not in (None, "corners"):
            raise BenchmarkError(
                f"The columns are corners, but dataset.box_form is {stated.box_form}."
            )
        return "corners"
    if stated.box_form:
        return stated.box_form
    advice = "Say what they are, with dataset.box_form: xywh, corners or centre."
    if of_columns is None and all(third > x and fourth > y for x, y, third, fourth in boxes):
        raise BenchmarkError(f"Every `box` could be x, y, width, height or two corners. {advice}")
    could_be_centred = all(min(_as_xywh(box, "centre")[:2]) > -0.01 for box in boxes)
    if stated.box_units == "fractions" and could_be_centred:  # as in YOLO's labels
        raise BenchmarkError(f"Every box could begin at its top left or at its centre. {advice}")
    return "xywh"


def _could_be_percent(
    boxes: Sequence[Box], form: BoxForm, sizes: Iterable[tuple[int, int]]
) -> bool:
    """In photos of at most 100 pixels, any box lies within 100 x 100, which shows nothing."""
    converted = (_as_xywh(box, form) for box in boxes)
    furthest = max(max(x + width, y + height) for x, y, width, height in converted)
    limit = 100 + _PERCENT_SLACK
    return furthest <= limit and any(max(size) > limit for size in sizes)
