"""A user's own examples: a row each, with image, text, task, split and, for grounding, a box."""

import os
import re
import reprlib
from collections import Counter
from pathlib import Path
from typing import Any

from benchmark.data.annotations import Annotations, Layout, PhotoEntry, Record
from benchmark.data.examples import SPLITS, TRAIN, Box, task_key
from benchmark.data.manifest import TABLE_NAME
from benchmark.data.readers.rows import read_rows
from benchmark.errors import BenchmarkError, unknown

_COLUMNS = ("image", "text", "task", "split")
_BOX_COLUMNS = ("x", "y", "width", "height")
_SPLITS = {name.lower(): name for name in SPLITS} | {"training": TRAIN, "validation": "val"}
_THOUSANDS = re.compile(r"(-?[1-9]\d{0,2})[,.](\d{3})")


def layout(path: Path, with_boxes: bool) -> Layout:
    if (path / TABLE_NAME).is_file():
        path = path / TABLE_NAME
    if not path.is_file():
        raise BenchmarkError(
            f"This suite's data must be a CSV or JSON Lines file, or a folder with a {TABLE_NAME}, "
            f"unlike {path}."
        )
    return Layout("table", [path], lambda: _read(path, with_boxes), published=False)


def _read(path: Path, with_boxes: bool) -> Annotations:
    result, rows = Annotations([], {}), list(read_rows(path, _COLUMNS))
    decimal_commas = any("," in str(cells.get(c)) for _, cells in rows for c in _BOX_COLUMNS)
    for line, cells in rows:
        try:
            image, words, task, split = (_text(cells, column) for column in _COLUMNS)
            for column, value in (("image", image), ("task", task)):
                if not value:
                    raise BenchmarkError(f"the {column} is empty.")
            if split.lower() not in _SPLITS:
                raise unknown("split", split, SPLITS)
            box = _box(cells, decimal_commas) if with_boxes else None
        except BenchmarkError as error:
            raise BenchmarkError(f"{path}, line {line}: {error}") from error
        photo = Path(os.path.normpath(image.replace("\\", "/"))).as_posix()
        result.photos[photo] = PhotoEntry(photo)
        result.records.append(Record(_SPLITS[split.lower()], task, photo, words, box))
    _unify_task_spellings(result.records)
    return result


def _text(cells: dict[str, Any], column: str) -> str:
    value = cells.get(column)
    if value is None:
        raise BenchmarkError(f"there is no {column}.")
    if not isinstance(value, str | int):
        raise BenchmarkError(f"the {column} must be one piece of text, not {reprlib.repr(value)}.")
    return str(value).strip()


def _box(cells: dict[str, Any], decimal_commas: bool) -> Box:
    values = cells.get("box") or [cells.get(column) for column in _BOX_COLUMNS]
    if isinstance(values, str):
        values = re.split(r"[,;\s]+", values.strip("[]() "))
    if not isinstance(values, list) or len(values) != 4 or None in values or "" in values:
        raise BenchmarkError(
            "grounding needs the columns x, y, width and height, or a `box` of those numbers."
        )
    x, y, width, height = (_number(value, decimal_commas) for value in values)
    return x, y, width, height


def _number(value: Any, decimal_commas: bool) -> float:
    text = str(value).strip()
    if (grouped := _THOUSANDS.fullmatch(text)) and (decimal_commas or "," in text):
        whole, fraction = "".join(grouped.groups()), ".".join(grouped.groups())
        raise BenchmarkError(f"{text!r} could be {whole} or {fraction}. Write it another way.")
    try:
        return float(text.replace(",", "."))
    except ValueError as error:
        found = reprlib.repr(value)
        raise BenchmarkError(f"the box has {found} where a number belongs.") from error


def _unify_task_spellings(records: list[Record]) -> None:
    """Names that differ only in letter case are one task, under its most common spelling."""
    usual: dict[str, str] = {}
    for name, _ in Counter(str(record.task) for record in records).most_common():
        usual.setdefault(task_key(name), name)
    for record in records:
        record.task = usual[task_key(str(record.task))]
