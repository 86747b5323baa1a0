"""A table, and its Markdown, CSV and LaTeX forms."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from benchmark.reports.intervals import Interval
from benchmark.utils.csv_text import csv_text


class Mean(NamedTuple):
    mean: float
    spread: float  # the standard deviation over runs; NaN for one run

    @classmethod
    def over_runs(cls, values: Sequence[float]) -> "Mean":
        spread = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
        return cls(float(np.mean(values)), spread)


Cell = str | int | Mean | Interval

_LATEX = {
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # After a line break these would be its arguments.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "†": r"\dag{}",
}


def shown(value: Cell) -> str:
    if isinstance(value, Interval):
        text = f"{value.estimate:+z.1f} [{value.low:+z.1f}, {value.high:+z.1f}]"
        return text if value.over_seeds else f"{text} †"
    if isinstance(value, Mean):
        spread = "" if math.isnan(value.spread) else f" ± {value.spread:.1f}"
        return "-" if math.isnan(value.mean) else f"{value.mean:z.1f}{spread}"
    return f"{value:,}" if isinstance(value, int) else " ".join(value.split())


@dataclass
class Table:
    name: str
    caption: str
    columns: dict[str, Callable[..., float] | None]  # with `max` or `min` where one value is best
    rows: list[list[Cell]]
    unranked: Collection[int] = ()  # rows that are never marked as best

    def marked(self) -> list[list[tuple[str, bool]]]:
        """Each cell's text, and whether it is its column's best."""
        columns = []
        for pick, values in zip(self.columns.values(), zip(*self.rows, strict=True), strict=True):
            means = [
                round(v.mean, 1) if isinstance(v, Mean) and row not in self.unranked else math.nan
                for row, v in enumerate(values)
            ]
            distinct = {mean for mean in means if not math.isnan(mean)}
            best = pick(distinct) if pick and len(distinct) > 1 else None
            columns.append(
                [(shown(v), mean == best) for v, mean in zip(values, means, strict=True)]
            )
        return [list(row) for row in zip(*columns, strict=True)]

    def _lines(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        body = [
            [bold % escape(t) if best else escape(t) for t, best in row] for row in self.marked()
        ]
        return [[escape(shown(name)) for name in self.columns], *body]

    def markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"[\\`*_<>|$&~]|\](?=[(\[])", r"\\\g<0>", text)

        header, *body = self._lines(escape, "**%s**")
        rule = ["---" if isinstance(value, str) else "---:" for value in self.rows[0]]
        lines = (f"| {' | '.join(row)} |" for row in (header, rule, *body))
        return "\n".join([escape(shown(self.caption)), "", *lines, ""])

    def latex(self) -> str:
        def escape(text: str) -> str:
            return "".join(_LATEX.get(character, character) for character in text)

        header, *body = (" & ".join(row) + r" \\" for row in self._lines(escape, r"\textbf{%s}"))
        alignment = "".join("l" if isinstance(value, str) else "r" for value in self.rows[0])
        tabular = [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            header,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
        ]
        fitted = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        opening = ["% Needs the packages booktabs and graphicx.", r"\begin{table}", r"\centering"]
        caption = rf"\caption{{{escape(shown(self.caption))}}}"
        return "\n".join([*opening, caption, fitted, *tabular, r"\end{table}", ""])

    def csv(self) -> str:
        """A mean or an interval takes a column for each of its numbers."""

        rows = []
        for row in self.rows:
            cells: dict[str, Any] = {}
            for name, value in zip(self.columns, row, strict=True):
                if isinstance(value, Mean | Interval):
                    cells |= {f"{name} {field}": part for field, part in value._asdict().items()}
                else:
                    cells[name] = value
            rows.append(cells)
        return csv_text(list(rows[0]), [list(cells.values()) for cells in rows])
