"""The charts of a comparison. Markers, dashes and printed values keep them legible in greyscale."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from benchmark.reports.comparisons import Comparison, Variant
from benchmark.reports.scores import Scores
from benchmark.reports.tables import score
from benchmark.runs.recall import KS, Key

_DEPTH = "prompts.depth"
_MOST_NUMBERED_COLUMNS = 20
_BARS = "Bars are one standard deviation over runs."
_COLOURS = (
    *("#555555", "#E69F00", "#009E73", "#CC79A7", "#0072B2", "#D55E00", "#56B4E9"),
    *("#882255", "#999933", "#000000", "#332288", "#AAAAAA"),
)
_LINES = [
    {"color": colour, "marker": marker, "linestyle": dashes}
    for colour, marker, dashes in zip(
        itertools.cycle(_COLOURS),
        "xs^Dov*P<>phXd",
        itertools.cycle((":", "--", "-.", (0, (4, 1, 1, 1, 1, 1)), "-")),
    )
]


class Chart(NamedTuple):
    name: str
    caption: str
    figure: Figure


def short(name: str) -> str:
    """Cut to the length that an axis label has room for."""
    return name if len(name) <= 24 else f"{name[:21]}..."


def _panels(count: int, size: tuple[float, float], per_row: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, per_row)
    rows = math.ceil(count / per_row)
    figure = Figure((max(columns * size[0], 5.5), rows * size[1] + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _same_order(variant: Variant) -> list[Scores]:
    return [run for run in variant.runs if run.tasks == variant.runs[0].tasks]


def charts(comparison: Comparison, key: Key) -> Iterator[Chart]:
    yield _over_stages(comparison, key)
    yield _heat_maps(comparison, key)
    for variant in comparison.main:
        depths = comparison.along(variant.method, _DEPTH)
        if len(depths) > 1 and variant is comparison.main_variant(variant.method):
            yield _depth(variant, dict(sorted(depths.items())), key)
    if not comparison.provenance.imported:
        routed = [v for v in comparison.main if v.runs[0].last(key, "route") is not None]
        if routed:
            yield _confusion(routed[-1], key)


def _over_stages(comparison: Comparison, key: Key) -> Chart:
    figure, (axes,) = _panels(1, (6.5, 3), 1)
    stages = np.arange(len(comparison.provenance.tasks)) + 1
    shifts = 0.025 * (np.arange(len(comparison.main)) - (len(comparison.main) - 1) / 2)
    for variant, shift, style in zip(comparison.main, shifts, itertools.cycle(_LINES)):
        curves = np.ma.masked_invalid([run.recall[key][0] for run in variant.runs]).mean(2)
        spread = curves.std(0, ddof=1) if len(curves) > 1 else None
        axes.errorbar(stages + shift, curves.mean(0), spread, capsize=2, **style)  # type: ignore[arg-type]
    axes.set(xlabel="Tasks learned", ylabel="R@1 (%)", xticks=stages)
    handles = axes.containers
    axes.legend(
        handles,
        [v.label for v in comparison.main],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        handlelength=3.5,
    )
    return Chart(
        "stages",
        f"Mean R@1 over the tasks so far. {_BARS}",
        figure,
    )


def _grid(axes: Axes, values: NDArray[Any], columns: Sequence[str], rows: Sequence[str]) -> None:
    """Percentages as shades and as numbers."""
    axes.imshow(values, cmap="Blues", vmin=0, vmax=100)
    axes.set_xticks(
        range(len(columns)), map(short, columns), rotation=45, ha="right", rotation_mode="anchor"
    )
    axes.set_yticks(range(len(rows)), map(short, rows))
    if len(columns) > _MOST_NUMBERED_COLUMNS:
        return
    for row, column in np.argwhere(~np.isnan(values)):
        value = values[row, column]
        ink = "white" if value > 60 else "black"
        size = 8 if len(columns) < 8 else 6
        axes.text(
            column,
            row,
            f"{value:.0f}",
            ha="center",
            va="center",
            color=ink,
            size=size,
            in_layout=False,
        )


def _heat_maps(comparison: Comparison, key: Key) -> Chart:
    large = len(comparison.provenance.tasks) > 5
    size, per_row = ((3.4, 3.4), 2) if large else ((2, 2.1), 3)
    figure, panels = _panels(len(comparison.main), size, per_row)
    for axes, variant in zip(panels, comparison.main, strict=True):
        runs = _same_order(variant)
        stages = [str(stage + 1) for stage in range(len(runs[0].tasks))]
        _grid(axes, np.mean([run.recall[key][0] for run in runs], 0), runs[0].tasks, stages)
        axes.set(title=short(variant.label), ylabel="Tasks learned")
    return Chart(
        "heat-map",
        "R@1 (%) of each task after each stage, over the runs of one task order.",
        figure,
    )


def _depth(base: Variant, depths: dict[int, Variant], key: Key) -> Chart:
    figure, panels = _panels(4, (3.2, 2), 2)
    name = base.runs[0].provenance.label
    measures = [(f"R@{k} (%)", k, "final") for k in KS] + [("Forgetting of R@1", 1, "forgetting")]
    for axes, (label, k, column) in zip(panels, measures, strict=True):
        means, spreads = zip(
            *(score(variant, key, k, column) for variant in depths.values()), strict=True
        )
        axes.errorbar(list(depths), means, spreads, capsize=2, **_LINES[4])  # type: ignore[arg-type]
        axes.set(xlabel=f"Prompt depth of {short(name)}", ylabel=label, xticks=list(depths))
    caption = f"{name} by prompt depth. {_BARS}"
    return Chart(f"{base.method}-depth", caption, figure)


def _confusion(variant: Variant, key: Key) -> Chart:
    run = variant.runs[0]
    counts = np.zeros((len(run.tasks), len(run.tasks) + 1))  # A route of -1 is the last column.
    np.add.at(counts, (run.task_of[key], run.stored(len(run.tasks) - 1, *key, "route")), 1)
    routes = [*run.tasks, "(frozen model)"] if counts[:, -1].any() else run.tasks
    counts = counts[:, : len(routes)]
    present = counts.any(1)
    figure, (axes,) = _panels(1, (5.5, 4.5 if len(run.tasks) > 5 else 2.8), 1)
    shares = 100 * counts[present] / counts[present].sum(1, keepdims=True)
    _grid(axes, shares, routes, [run.tasks[row] for row in np.flatnonzero(present)])
    axes.set(xlabel="Routed to", ylabel="True task")
    return Chart(
        "routing",
        f"Where {variant.label} routes each task's queries after the last stage (%).",
        figure,
    )
