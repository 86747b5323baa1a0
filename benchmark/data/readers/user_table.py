"""A user's own examples: a row each, with image, text, task, split and, for grounding, a box."""

import os
import sys
from pathlib import Path
from typing import Any

from benchmark.data.annotations import MOST_RECORDS, Annotations, Layout, PhotoEntry, Record
from benchmark.data.examples import SPLITS, TRAIN, Box
from benchmark.data.manifest import TABLE_NAME
from benchmark.data.readers import cells
from benchmark.data.readers.rows import read_rows
from benchmark.errors import BenchmarkError, unknown_name
from benchmark.settings import BoxForm

# Each column's own name, which always wins, and then what other tools call it.
_COLUMNS = {
    "image": ("image", "file_name", "filename", "file_path", "filepath", "image_path", "path"),
    "text": ("text", "caption", "captions", "expression", "sentence", "sentences"),
    "task": ("task",),
    "split": ("split",),
}
_WHOLE_BOX_COLUMNS = ("box", "bbox")
_BOX_COLUMNS: dict[tuple[str, ...], BoxForm] = {
    ("x", "y", "width", "height"): "xywh",
    ("x", "y", "w", "h"): "xywh",
    ("x1", "y1", "x2", "y2"): "corners",
    ("xmin", "ymin", "xmax", "ymax"): "corners",
    ("x_min", "y_min", "x_max", "y_max"): "corners",
}
_SPLITS = {name.lower(): name for name in SPLITS} | {
    "training": TRAIN,
    "validation": "val",
    "valid": "val",
    "dev": "val",
    "testing": "test",
}


def _table_file(path: Path) -> Path:
    if (path / TABLE_NAME).is_file():
        return path / TABLE_NAME
    if not path.is_file():
        raise BenchmarkError(
            f"This suite's data must be a CSV or JSON Lines file, or a folder with a {TABLE_NAME}, "
            f"unlike {path}."
        )
    return path


def layout(path: Path, with_boxes: bool) -> Layout:
    table = _table_file(path)
    return Layout("table", [table], lambda: _read(table, with_boxes), published=False)


def images_and_texts(path: Path) -> tuple[Path, list[tuple[str, str]]]:
    """The file and its rows, for a table that needs no tasks or splits."""
    table = _table_file(path)
    pairs = []
    for line, row in read_rows(table, {name: _COLUMNS[name] for name in ("image", "text")}):
        try:
            image = _photo(row)
            pairs += [(image, " ".join(words.split())) for words in cells.texts(_cell(row, "text"))]
            if len(pairs) > MOST_RECORDS:
                raise BenchmarkError(f"over the limit of {MOST_RECORDS:,} texts.")
        except BenchmarkError as error:
            raise BenchmarkError(f"{table}, line {line}: {error}") from error
    if not pairs:
        raise BenchmarkError(f"{table} has no rows.")
    return table, pairs


def _read(path: Path, with_boxes: bool) -> Annotations:
    result = Annotations([], {})
    decimal_commas = with_boxes and _has_decimal_commas(path)
    box_forms = set()
    for line, row in read_rows(path, _COLUMNS):
        try:
            photo, task, split = _place(row)
            box = None
            if with_boxes:
                box, form = _box(row, decimal_commas)
                box_forms.add(form)
            texts = cells.texts(_cell(row, "text"))
            if len(box_forms) > 1:
                raise BenchmarkError("the box is in other columns than those above.")
            if len(result.records) + len(texts) > MOST_RECORDS:
                raise BenchmarkError(f"over the limit of {MOST_RECORDS:,} texts.")
        except BenchmarkError as error:
            raise BenchmarkError(f"{path}, line {line}: {error}") from error
        photo = result.photos.setdefault(photo, PhotoEntry(photo)).name  # one string a photo
        result.records += [Record(split, task, photo, words, box) for words in texts]
    result.box_form = box_forms.pop() if box_forms else None
    return result


def _cell(row: dict[str, Any], column: str) -> Any:
    if column in row:
        return row[column]
    names = [name for name in _COLUMNS[column] if name in row]
    if len(names) > 1:
        raise BenchmarkError(
            f"{' and '.join(names)} could each be the {column}. Name one {column!r}."
        )
    return row[names[0]] if names else None


def _photo(row: dict[str, Any]) -> str:
    image = cells.one_text(_cell(row, "image"), "image")
    if not image:
        raise BenchmarkError("the image is empty.")
    return os.path.normpath(image.replace("\\", "/")).replace(os.sep, "/")


def _place(row: dict[str, Any]) -> tuple[str, str, str]:
    """The row's photo, task and split."""
    photo = _photo(row)
    task, split = (cells.one_text(_cell(row, column), column) for column in ("task", "split"))
    if not task:
        raise BenchmarkError("the task is empty.")
    if split.lower() not in _SPLITS:
        raise unknown_name("split", split, SPLITS)
    return photo, sys.intern(task), _SPLITS[split.lower()]


def _box(row: dict[str, Any], decimal_commas: bool) -> tuple[Box, BoxForm | None]:
    """The four numbers as they are written, and their form if the columns' names give it."""
    form = None
    whole = [row[name] for name in _WHOLE_BOX_COLUMNS if row.get(name)]
    apart = [names for names in _BOX_COLUMNS if all(name in row for name in names)]
    if whole:
        values = cells.box_cells(whole[0])
    elif len(apart) > 1 and apart[0][0] == apart[1][0]:
        raise BenchmarkError("width and w could each be the box's. Keep the box's columns alone.")
    elif apart:
        values = [row[name] for name in apart[0]]
        form = _BOX_COLUMNS[apart[0]]
    else:
        values = []
    if len(values) != 4 or None in values or "" in values:
        raise BenchmarkError(
            "grounding needs the columns x, y, width and height, or x1, y1, x2 and y2, "
            "or a `box` of four numbers."
        )
    first, second, third, fourth = (cells.number(value, decimal_commas) for value in values)
    return (first, second, third, fourth), form


def _has_decimal_commas(path: Path) -> bool:
    names = {name for names in _BOX_COLUMNS for name in names}
    rows = read_rows(path, _COLUMNS)
    return any("," in str(row[name]) for _, row in rows for name in names & row.keys())
