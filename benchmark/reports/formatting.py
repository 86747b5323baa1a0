"""A table, and its Markdown, CSV and LaTeX forms."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from benchmark.reports.intervals import Interval
from benchmark.utils.csv_text import csv_text


class Mean(NamedTuple):
    mean: float
    spread: float  # the standard deviation over runs; NaN for one run

    @classmethod
    def over_runs(cls, values: Sequence[float]) -> Mean:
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


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_<>|$&~]|\](?=[(\[])", r"\\\g<0>", shown(text))


def _escape_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in shown(text))


class Marked(NamedTuple):
    text: str
    is_best: bool
    value: float | None  # what the page sorts by, unless the cell is text


def _sort_value(cell: Cell) -> float | None:
    if isinstance(cell, str):
        return None
    return float(cell if isinstance(cell, int) else cell[0])


@dataclass
class Table:
    name: str
    caption: str
    columns: dict[str, Callable[..., float] | None]  # with `max` or `min` where one value is best
    rows: list[list[Cell]]
    unranked: Collection[int] = ()  # rows that are never marked as best
    spans: Mapping[str, str] = field(default_factory=dict)
    """A heading over several columns, by each one's name. That name begins with the heading."""
    groups: Sequence[str] = ()
    """For each row, the heading that it stands under."""

    def marked(self) -> list[list[Marked]]:
        columns = []
        for pick, cells in zip(self.columns.values(), zip(*self.rows, strict=True), strict=True):
            means = [
                round(v.mean, 1) if isinstance(v, Mean) and row not in self.unranked else math.nan
                for row, v in enumerate(cells)
            ]
            distinct = {mean for mean in means if not math.isnan(mean)}
            best = pick(distinct) if pick and len(distinct) > 1 else None
            pairs = zip(cells, means, strict=True)
            columns.append([Marked(shown(v), mean == best, _sort_value(v)) for v, mean in pairs])
        return [list(row) for row in zip(*columns, strict=True)]

    def grouped(self) -> list[tuple[str, list[list[Marked]]]]:
        """The rows under each heading, which is empty if the table has none."""
        headed = zip(self.groups or [""] * len(self.rows), self.marked(), strict=True)
        runs = itertools.groupby(headed, key=lambda pair: pair[0])
        return [(heading, [row for _, row in pairs]) for heading, pairs in runs]

    def spanning_headings(self) -> list[tuple[str, int]]:
        """Each with its number of columns. An empty one stands over columns that have none."""
        runs = itertools.groupby(self.spans.get(name, "") for name in self.columns)
        return [(heading, len(list(same))) for heading, same in runs] if self.spans else []

    def own_headings(self) -> list[str]:
        return [name.removeprefix(self.spans.get(name, "")).strip() for name in self.columns]

    def is_text(self) -> list[bool]:
        return [isinstance(cell, str) for cell in self.rows[0]]

    def markdown(self) -> str:
        def cell(marked: Marked) -> str:
            text = _escape_markdown(marked.text)
            return f"**{text}**" if marked.is_best else text

        lines = [list(map(_escape_markdown, self.columns))]
        lines.append(["---" if is_text else "---:" for is_text in self.is_text()])
        for heading, rows in self.grouped():
            if heading:
                lines.append([f"*{_escape_markdown(heading)}*", *[""] * (len(self.columns) - 1)])
            lines += [list(map(cell, row)) for row in rows]
        body = (f"| {' | '.join(line)} |" for line in lines)
        return "\n".join([_escape_markdown(self.caption), "", *body, ""])

    def latex(self, label: str | None = None) -> str:
        """Its label is `tab:` and this one, or else its name."""
        alignment = "".join("l" if is_text else "r" for is_text in self.is_text())
        safe_label = re.sub(r"[^A-Za-z0-9+_-]", "-", label or self.name)
        lines = [
            "% Needs the packages booktabs and graphicx.",
            r"\begin{table}",
            r"\centering",
            r"\setlength{\belowcaptionskip}{4pt}",
            rf"\caption{{{_escape_latex(self.caption)}}}",
            rf"\label{{tab:{safe_label}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *self._latex_spans(),
            _latex_row(map(_escape_latex, self.own_headings())),
            *self._latex_body(),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join([*lines, ""])

    def _latex_spans(self) -> list[str]:
        cells = []
        rules = ""
        first = 1
        for heading, count in self.spanning_headings():
            cells.append(rf"\multicolumn{{{count}}}{{c}}{{{_escape_latex(heading)}}}")
            if heading:
                rules += rf"\cmidrule(lr){{{first}-{first + count - 1}}}"
            first += count
        return [_latex_row(cells), rules] if cells else []

    def _latex_body(self) -> Iterator[str]:
        def cell(marked: Marked) -> str:
            text = _escape_latex(marked.text)
            return rf"\textbf{{{text}}}" if marked.is_best else text

        for heading, rows in self.grouped():
            yield r"\midrule"
            if heading:
                italic = rf"\textit{{{_escape_latex(heading)}}}"
                yield _latex_row([rf"\multicolumn{{{len(self.columns)}}}{{l}}{{{italic}}}"])
            yield from (_latex_row(map(cell, row)) for row in rows)

    def csv(self) -> str:
        """A mean or an interval takes a column for each of its numbers."""
        rows = []
        for number, row in enumerate(self.rows):
            cells: dict[str, Any] = {"Group": self.groups[number]} if any(self.groups) else {}
            for name, value in zip(self.columns, row, strict=True):
                if isinstance(value, Mean | Interval):
                    cells |= {f"{name} {part}": x for part, x in value._asdict().items()}
                else:
                    cells[name] = value
            rows.append(cells)
        return csv_text(list(rows[0]), [list(cells.values()) for cells in rows])


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
