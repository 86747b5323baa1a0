"""CSV that spreadsheets open safely."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

_FORMULA_STARTS = tuple("=+-@\t\r")  # A spreadsheet would run text that begins so.


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return csv_lines([header]) + csv_lines(rows)


def csv_lines(rows: Iterable[Sequence[Any]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows([cell(value) for value in row] for row in rows)
    return buffer.getvalue()


def cell(value: Any) -> Any:
    if isinstance(value, float):
        return _number(value)
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def _number(value: float) -> str:
    """At most six decimals. NaN is an empty cell."""
    if math.isnan(value):
        return ""
    if 1e-10 < abs(value) < 1e-4:  # Six decimals would round a learning rate away.
        return f"{value:.6g}"
    return f"{value:z.6f}".rstrip("0").rstrip(".")
