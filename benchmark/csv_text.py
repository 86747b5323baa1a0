"""CSV that spreadsheets open safely."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return csv_lines([header]) + csv_lines(rows)


def csv_lines(rows: Iterable[Sequence[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([cell(v) for v in row] for row in rows)
    return buffer.getvalue()


def cell(value: Any) -> Any:
    if isinstance(value, float):
        if 0 < abs(value) < 1e-4:  # Six decimals would round a learning rate away.
            return f"{value:.6g}" if abs(value) > 1e-10 else "0"
        return "" if math.isnan(value) else f"{value:z.6f}".rstrip("0").rstrip(".")
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
