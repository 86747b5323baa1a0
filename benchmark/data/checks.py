"""What can be wrong with a data set. Each function yields one message a fault."""

import math
from collections.abc import Iterable, Iterator, Sequence

from benchmark.data.annotations import Record
from benchmark.data.examples import TRAIN, Box, Picture
from benchmark.errors import first_few

MOST_CHARACTERS = 10_000
_BOX_SLACK = 2  # pixels; published boxes overhang a little
_BOX_ADVICE = (
    "boxes are in pixels, as x, y, width, height, "
    "unless a table's dataset.box_units and dataset.box_form say otherwise"
)


def shared_photos(records: Sequence[Record]) -> Iterator[str]:
    trained = {record.photo for record in records if record.split == TRAIN}
    tested = {record.photo for record in records if record.split != TRAIN}
    for photo in sorted(trained & tested):
        yield f"Photo {photo} is in both the training and the test data."


def photos_of_several_tasks(records: Iterable[Record]) -> Iterator[str]:
    first: dict[str, str | None] = {}
    for record in records:
        if first.setdefault(record.photo, record.task) != record.task:
            tasks = first_few([first[record.photo], record.task])
            yield f"Photo {record.photo} is in two tasks ({tasks}); retrieval allows one."


def text_fault(words: str) -> str | None:
    if len(words) > MOST_CHARACTERS:
        return f"a text over the limit of {MOST_CHARACTERS:,} characters"
    return None if words.strip() else "an empty text"


def box_fault(box: Box, picture: Picture) -> str | None:
    (x, y, width, height) = box
    size = picture.size
    if not all(map(math.isfinite, box)) or min(width, height) <= 0:
        return f"the box {box}, which has no area"
    if max(width, height) <= 1:
        return f"the box {box}, which is no larger than a pixel; {_BOX_ADVICE}"
    if max(-x, -y, x + width - size[0], y + height - size[1]) > _BOX_SLACK:
        return f"the box {box} outside its {size[0]}x{size[1]} pixels; {_BOX_ADVICE}"
    return None
