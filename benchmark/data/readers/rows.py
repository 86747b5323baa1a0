"""The rows of a CSV or JSON Lines file, as people and spreadsheets save them."""

import csv
import io
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from benchmark.data.annotations import read_bytes
from benchmark.errors import BenchmarkError

Row = tuple[int, dict[str, Any]]  # line number, cells by lower-case column name

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 20


def read_rows(path: Path, columns: Collection[str]) -> Iterator[Row]:
    """`columns` are those by which a CSV file's header and delimiter are recognised."""
    try:
        lines = io.StringIO(read_bytes(path).decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BenchmarkError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from error
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _json_rows(path, lines)
    return _csv_rows(path, lines, set(columns))


def _json_rows(path: Path, lines: list[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        try:
            cells = msgspec.json.decode(line, type=dict[str, Any]) if line.strip() else {}
        except (msgspec.DecodeError, RecursionError) as error:
            raise BenchmarkError(f"{path}, line {number}: not one JSON object: {error}") from error
        if cells:
            yield number, {name.strip().lower(): value for name, value in cells.items()}


def _csv_rows(path: Path, lines: list[str], columns: set[str]) -> Iterator[Row]:
    start, delimiter, header = _header(path, lines, columns)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            number = start + reader.line_num
            named = dict(zip(header, cells, strict=False))
            unnamed = [cell for name, cell in zip(header, cells, strict=False) if not name]
            # A first column without a name is an index; text in another means shifted cells.
            if "".join(unnamed[not header[0] :] + cells[len(header) :]).strip():
                raise BenchmarkError(
                    f"{path}, line {number}: more cells than columns. "
                    f"Put text that contains {delimiter!r} in double quotes."
                )
            if "".join(cells).strip():
                yield number, named
    except csv.Error as error:
        raise BenchmarkError(f"{path}, line {start + reader.line_num}: {error}.") from error


def _header(path: Path, lines: list[str], columns: set[str]) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter and the column names."""
    candidates = [
        (
            number,
            delimiter,
            [name.strip().strip('"').strip().lower() for name in line.split(delimiter)],
        )
        for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1)
        for delimiter in _DELIMITERS
    ]
    best = max(candidates, key=lambda found: len(columns.intersection(found[2])), default=None)
    names = [name for name in best[2] if name] if best else []
    if best is None or not columns <= set(names):
        missing = ", ".join(sorted(columns - set(names)))
        raise BenchmarkError(f"{path} has no header line with these columns: {missing}.")
    if repeated := {name for name in names if names.count(name) > 1}:
        raise BenchmarkError(f"{path} has more than one column named {min(repeated)!r}.")
    return best
