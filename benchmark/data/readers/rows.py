"""The rows of a CSV or JSON Lines file, as people and spreadsheets save them."""

import csv
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from benchmark.data.annotations import require_size
from benchmark.errors import BenchmarkError

Row = tuple[int, dict[str, Any]]  # line number, cells by lower-case column name

MOST_TABLE_BYTES = 2**28
_MOST_LINE_CHARACTERS = 2**20
_MOST_TITLE_LINES = 20
_DELIMITERS = ",;\t|"


def read_rows(path: Path, columns: Mapping[str, Collection[str]]) -> Iterator[Row]:
    """A CSV file's header is recognised by `columns`, which gives the names that each may have."""
    require_size(path, MOST_TABLE_BYTES)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _json_rows(path)
    return _csv_rows(path, columns)


def _lines(path: Path) -> Iterator[str]:
    # Bad bytes are let through as surrogates, so that the error can name their line.
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for number, line in enumerate(iter(partial(file.readline, _MOST_LINE_CHARACTERS), ""), 1):
            try:
                line.encode()
            except UnicodeError as error:
                fault = "not UTF-8 text. Save it as UTF-8"
                raise BenchmarkError(f"{path}, line {number}: {fault}.") from error
            if len(line) == _MOST_LINE_CHARACTERS:
                fault = f"over the limit of {_MOST_LINE_CHARACTERS:,} characters"
                raise BenchmarkError(f"{path}, line {number}: {fault}.")
            yield line


def _column_name(typed: str) -> str:
    return typed.strip().lower().replace(" ", "_")


def _json_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(_lines(path), 1):
        try:
            fields = msgspec.json.decode(line, type=dict[str, Any]) if line.strip() else {}
        except (msgspec.DecodeError, RecursionError) as error:
            raise BenchmarkError(f"{path}, line {number}: not one JSON object: {error}") from error
        cells = {_column_name(name): value for name, value in fields.items()}
        if len(cells) < len(fields):
            raise BenchmarkError(f"{path}, line {number}: two fields have the same name.")
        if cells:
            yield number, cells


def _csv_rows(path: Path, columns: Mapping[str, Collection[str]]) -> Iterator[Row]:
    start, delimiter, header = _header(path, columns)
    # The fewest delimiters that a row can have.
    least = max(min(header.index(n) for n in names if n in header) for names in columns.values())
    lines, same_lines = itertools.tee(itertools.islice(_lines(path), start, None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1  # of the row's first line
    try:
        for cells in reader:
            row_lines = list(itertools.islice(same_lines, start + reader.line_num - number + 1))
            if _swallows_rows(row_lines, delimiter, least):
                raise csv.Error(
                    f"a quote opens here and takes in {len(row_lines) - 1} more row(s). "
                    'Put a text that has quotes in quotes, and write its own as ""'
                )
            if _has_shifted_cells(header, cells):
                raise csv.Error(
                    f"more cells than columns. "
                    f"Put text that contains {delimiter!r} in double quotes"
                )
            if "".join(cells).strip():
                yield number, dict(zip(header, cells, strict=False))
            number += len(row_lines)
    except csv.Error as error:
        raise BenchmarkError(f"{path}, line {number}: {error}.") from error


def _swallows_rows(lines: Sequence[str], delimiter: str, least: int) -> bool:
    """Whether a row of several lines begins and ends with what looks like a whole row."""
    return len(lines) > 1 and min(lines[0].count(delimiter), lines[-1].count(delimiter)) >= least


def _has_shifted_cells(header: Sequence[str], cells: Sequence[str]) -> bool:
    """A first column without a name is an index. Text in any other has no place."""
    named_cells = itertools.zip_longest(header[1:], cells[1:], fillvalue="")
    return any(cell.strip() and not name for name, cell in named_cells)


def _header(path: Path, columns: Mapping[str, Collection[str]]) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter and the column names."""
    missing = list(columns)
    for number, line in enumerate(itertools.islice(_lines(path), _MOST_TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            header = [_column_name(cell) for cell in cells]
            lacking = [column for column, names in columns.items() if set(header).isdisjoint(names)]
            missing = min(missing, lacking, key=len)
            if missing:
                continue
            name, count = Counter(filter(None, header)).most_common(1)[0]
            if count > 1:
                raise BenchmarkError(f"{path} has more than one column named {name!r}.")
            return number, delimiter, header
    raise BenchmarkError(f"{path} has no header line with these columns: {', '.join(missing)}.")
