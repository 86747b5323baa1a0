"""What all figures share. They have no titles, since a paper gives each its own caption."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmark.reports.comparisons import Variant
from benchmark.reports.families import style

STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "pdf.fonttype": 42,
}
BARS = "Bars are one standard deviation over runs."

_DPI = 170
_LEGEND_ROW_INCHES = 0.17
_TITLE_WIDTH = 18  # characters


class Chart(NamedTuple):
    name: str
    caption: str
    figure: Figure


def short(name: str, most: int = 24) -> str:
    """Cut to the length that there is room for."""
    return name if len(name) <= most else f"{name[: most - 3]}..."


def panel_title(label: str) -> str:
    """Wrapped to the width of a small panel, before its bracketed settings if it has any."""
    title = short(label, 36)
    if len(title) <= _TITLE_WIDTH:
        return title
    lines = title.replace(" (", "\n(", 1).splitlines()
    return "\n".join(textwrap.fill(line, _TITLE_WIDTH) for line in lines)


def panels(count: int, size: tuple[float, float], per_row: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, per_row)
    rows = math.ceil(count / per_row)
    figure = Figure((max(columns * size[0], 5.5), rows * size[1] + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def add_legend(figure: Figure, variants: Sequence[Variant], with_lines: bool) -> None:
    """At the right, in a figure that is made tall enough for it."""
    handles = [Line2D([], [], **style(variant.method, with_lines)) for variant in variants]
    figure.legend(
        handles,
        [short(variant.label, 36) for variant in variants],
        loc="outside right center",
        frameon=False,
        fontsize=8,
        handlelength=3.5 if with_lines else 1,
    )
    figure.set_figheight(max(figure.get_figheight(), _LEGEND_ROW_INCHES * (len(variants) + 2)))


def rendered(chart: Chart) -> tuple[bytes, bytes]:
    """As PNG and as PDF."""
    png = io.BytesIO()
    chart.figure.savefig(png, format="png", dpi=_DPI)
    chart.figure.set_layout_engine("none")  # Solving the layout is most of the time; once will do.
    pdf = io.BytesIO()
    chart.figure.savefig(pdf, format="pdf", dpi=_DPI, metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()
