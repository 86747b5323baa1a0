"""The list of a run's test queries, with thumbnails of a few seeded examples a task."""

import io
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from benchmark.data.examples import Example, Picture
from benchmark.runs.results import QUERIES, Query

_THUMBNAILS_PER_TASK = 3
_THUMBNAIL_SIDE = 320
_EXAMPLE_CAPTIONS = 3


def query_files(
    queries: Mapping[tuple[str, str], Sequence[Example]],
) -> Iterator[tuple[str, bytes]]:
    """Names and contents. The same data shows the same examples under any method, seed or order."""
    rows = []
    thumbnails = {}
    for (split, direction), examples in queries.items():
        first_ids: dict[str, str] = {}  # by digest
        for task, grouped in itertools.groupby(examples, key=lambda example: example.task):
            group = list(grouped)
            pictures = list({e.picture.digest: e.picture for e in group}.values())
            count = min(len(pictures), _THUMBNAILS_PER_TASK)
            for picture in random.Random(task).sample(pictures, count):
                thumbnails[picture.digest] = picture, f"thumbnails/{picture.digest[:16]}.jpg"
            for picture, text, _, box, kind in group:
                row = Query(split, direction, task, picture.id, box=box, kind=kind)
                if direction != "i2t":
                    row.text, row.spans = text
                if box:
                    row.size = picture.size
                if first_ids.setdefault(picture.digest, picture.id) != picture.id:
                    row.copy_of = first_ids[picture.digest]
                if picture.digest in thumbnails:
                    _, row.thumbnail = thumbnails[picture.digest]
                rows.append(row)
    for picture, name in thumbnails.values():
        yield name, thumbnail(picture)
    yield QUERIES, msgspec.json.Encoder().encode_lines(rows)


def thumbnail(picture: Picture) -> bytes:
    image = picture.open(_THUMBNAIL_SIDE)
    image.thumbnail((_THUMBNAIL_SIDE,) * 2)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def example_rows(captions: Sequence[Example]) -> list[int]:
    """A seeded caption of each of a few tasks, whatever the tasks' order."""
    rows_by_task: dict[str, list[int]] = {}
    for row, caption in enumerate(captions):
        rows_by_task.setdefault(caption.task, []).append(row)
    tasks = sorted(rows_by_task)[:_EXAMPLE_CAPTIONS]
    return [random.Random(task).choice(rows_by_task[task]) for task in tasks]


def found_thumbnail(split: str, row: int) -> str:
    """The file of an image that was found for an example caption, by its row among the images."""
    return f"thumbnails/found-{split}-{row}.jpg"
