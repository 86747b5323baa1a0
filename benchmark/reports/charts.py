"""Charts of a comparison's recall. Markers, dashes and printed values keep them legible in grey."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

from benchmark.reports.claims import ROLES
from benchmark.reports.columns import parameters, score
from benchmark.reports.comparisons import Comparison, Variant
from benchmark.reports.families import style
from benchmark.reports.figures import BARS, Chart, add_legend, panel_title, panels, short
from benchmark.runs.recall import KS, Key

_DEPTH = "prompts.depth"
_MOST_LINES = 8  # in one panel
_MOST_NUMBERED_CELLS = 1000  # in one figure; more could not be read


def charts(comparison: Comparison, key: Key) -> Iterator[Chart]:
    variants = comparison.main
    yield _over_stages(variants, key)
    yield _heat_maps(variants, key)
    if len(variants) > 1:
        if len(comparison.provenance.tasks) > 1:
            yield _against_forgetting(variants, key)
        if not comparison.provenance.imported:
            yield _against_parameters(variants, key)
    frozen = [variant for variant in variants if variant.method == ROLES["frozen"]]
    for variant in variants:
        depths = comparison.along(variant.method, _DEPTH)
        if len(depths) > 1 and variant is comparison.main_variant(variant.method):
            yield _depth(variant, dict(sorted(depths.items())), frozen, key)
    if not comparison.provenance.imported:
        routed = [v for v in variants if v.runs[0].last(key, "route") is not None]
        if routed:
            # The last that competes is the user's own method, or else the paper's.
            competing = [variant for variant in routed if not variant.is_control]
            yield _confusion((competing or routed)[-1], key)


def _over_stages(variants: Sequence[Variant], key: Key) -> Chart:
    """Many methods get a panel for each family, with the frozen model in all of them."""
    groups = {"": list(variants)}
    if len(variants) > _MOST_LINES and any(variant.learns for variant in variants):
        frozen = [variant for variant in variants if not variant.learns]
        groups = {}
        for variant in (variant for variant in variants if variant.learns):
            groups.setdefault(variant.family, list(frozen)).append(variant)
    size = (6.5, 3) if len(groups) == 1 else (4.2, 2.4)
    figure, all_axes = panels(len(groups), size, 2)
    for axes, (title, members) in zip(all_axes, groups.items(), strict=True):
        for place, variant in enumerate(members):
            curves = np.ma.masked_invalid([run.recall[key][0] for run in variant.runs]).mean(2)
            spread = curves.std(0, ddof=1) if len(curves) > 1 else None
            shift = 0.025 * (place - (len(members) - 1) / 2)  # so that the bars do not overlap
            stages = np.arange(curves.shape[1]) + 1 + shift
            axes.errorbar(stages, curves.mean(0), spread, capsize=2, ms=4, **style(variant.method))
        axes.set(title=title, xlabel="Tasks learned", ylabel="R@1 (%)")
        axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    lows, highs = zip(*(axes.get_ylim() for axes in all_axes), strict=True)
    for axes in all_axes:
        axes.set_ylim(min(lows), max(highs))
    add_legend(figure, variants, with_lines=True)
    return Chart("stages", f"Mean R@1 over the tasks so far. {BARS}", figure)


def _scatter(variants: Sequence[Variant], key: Key, x: Sequence[float], label: str) -> Figure:
    figure, (axes,) = panels(1, (6.5, 3), 1)
    for variant, value in zip(variants, x, strict=True):
        mean, spread = score(variant, key, 1, "final")
        axes.errorbar(value, mean, spread, capsize=2, **style(variant.method, with_lines=False))
    axes.set(xlabel=label, ylabel="Final R@1 (%)")
    add_legend(figure, variants, with_lines=False)
    return figure


def _against_forgetting(variants: Sequence[Variant], key: Key) -> Chart:
    forgetting = [score(variant, key, 1, "forgetting").mean for variant in variants]
    figure = _scatter(variants, key, forgetting, "Forgetting of R@1 (points)")
    caption = f"Final recall against forgetting. The top left is best. {BARS}"
    return Chart("forgetting", caption, figure)


def _against_parameters(variants: Sequence[Variant], key: Key) -> Chart:
    counts = [parameters(variant) for variant in variants]
    figure = _scatter(variants, key, counts, "Trained parameters per task")
    (axes,) = figure.axes
    # The axis is logarithmic, but for a short stretch that reaches the frozen model's zero.
    least = 10 ** int(np.log10(min(filter(None, counts), default=1)))
    axes.set_xscale("symlog", linthresh=least, linscale=0.5)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))  # Powers would need math text.
    most = 3 * max(*counts, least)
    axes.set_xlim(-least / 2, most)
    # A tick inside that stretch would be printed over the zero.
    axes.set_xticks([tick for tick in axes.get_xticks() if tick == 0 or least <= tick <= most])
    caption = f"Final recall against trained parameters. {BARS}"
    return Chart("parameters", caption, figure)


def _grid(
    axes: Axes, values: NDArray[Any], columns: Sequence[str], rows: Sequence[str], numbered: bool
) -> AxesImage:
    """Percentages as shades, and perhaps as numbers. An axis without names gets no ticks."""
    image = axes.imshow(values, cmap="Blues", vmin=0, vmax=100)
    # Slanted names would reach into the next panel.
    axes.set_xticks(range(len(columns)), map(short, columns), rotation="vertical")
    axes.set_yticks(range(len(rows)), map(short, rows))
    size = 8 if values.shape[1] < 8 else 6
    for row, column in np.argwhere(~np.isnan(values)).tolist() if numbered else ():
        value = values[row, column]
        ink = "white" if value > 60 else "black"
        centred: dict[str, Any] = {"ha": "center", "va": "center", "in_layout": False}
        axes.text(column, row, f"{value:.0f}", color=ink, size=size, **centred)
    return image


def _heat_maps(variants: Sequence[Variant], key: Key) -> Chart:
    task_count = len(variants[0].runs[0].tasks)
    numbered = task_count <= 20 and len(variants) * task_count**2 / 2 <= _MOST_NUMBERED_CELLS
    size, per_row = ((3.2, 3), 2) if numbered and task_count > 5 else ((1.7, 2), 4)
    figure, all_axes = panels(len(variants), size, per_row)
    has_one_order = len({tuple(variant.runs[0].tasks) for variant in variants}) == 1
    stages = [str(stage + 1) for stage in range(task_count)]
    last_row = (len(variants) - 1) // per_row
    for place, (axes, variant) in enumerate(zip(all_axes, variants, strict=True)):
        tasks = variant.runs[0].tasks
        recall = np.mean([run.recall[key][0] for run in variant.runs if run.tasks == tasks], 0)
        is_lowest = place + per_row >= len(variants)
        is_leftmost = place % per_row == 0
        columns = tasks if is_lowest or not has_one_order else []
        image = _grid(axes, recall, columns, stages if is_leftmost else [], numbered)
        if is_lowest and place // per_row < last_row:
            for name in axes.get_xticklabels():
                name.set_in_layout(False)  # It hangs into an empty cell, so its row needs no room.
        axes.tick_params(labelsize=6 if task_count > 5 and not numbered else 8)
        axes.set_title(panel_title(variant.label), size=8)
        axes.set_aspect("auto")  # Square cells would push the first row's titles off the figure.
        axes.set_ylabel("Tasks learned" if is_leftmost else "")
    figure.colorbar(image, ax=all_axes, label="R@1 (%)", aspect=30, shrink=0.8)
    caption = "R@1 of each task after each stage, over the runs of one task order."
    return Chart("heat-map", caption, figure)


def _depth(base: Variant, depths: dict[int, Variant], frozen: Sequence[Variant], key: Key) -> Chart:
    """The frozen model's level shows whether the differences between depths matter."""
    figure, all_axes = panels(4, (3.9, 2), 2)
    name = base.runs[0].provenance.label
    measures = [(f"R@{k} (%)", k, "final") for k in KS] + [("Forgetting of R@1", 1, "forgetting")]
    for axes, (label, k, column) in zip(all_axes, measures, strict=True):
        scores = (score(variant, key, k, column) for variant in depths.values())
        means, spreads = zip(*scores, strict=True)
        axes.errorbar(list(depths), means, spreads, capsize=2, **style(base.method))
        for variant in frozen:
            level = score(variant, key, k, column).mean
            axes.plot([min(depths), max(depths)], [level, level], **style(variant.method))
        axes.set(xlabel=f"Prompt depth of {short(name)}", ylabel=label, xticks=list(depths))
    add_legend(figure, [*frozen, base], with_lines=True)
    return Chart(f"{base.method}-depth", f"{name} by prompt depth. {BARS}", figure)


def _confusion(variant: Variant, key: Key) -> Chart:
    run = variant.runs[0]
    counts = np.zeros((len(run.tasks), len(run.tasks) + 1))  # A route of -1 is the last column.
    np.add.at(counts, (run.task_of[key], run.stored(len(run.tasks) - 1, *key, "route")), 1)
    routes = [*run.tasks, "(frozen model)"] if counts[:, -1].any() else run.tasks
    counts = counts[:, : len(routes)]
    present = counts.any(1)
    figure, (axes,) = panels(1, (5.5, 4.5 if len(run.tasks) > 5 else 2.8), 1)
    shares = 100 * counts[present] / counts[present].sum(1, keepdims=True)
    true_tasks = [run.tasks[row] for row in np.flatnonzero(present)]
    image = _grid(axes, shares, routes, true_tasks, numbered=len(routes) <= 20)
    axes.set(xlabel="Routed to", ylabel="True task")
    figure.colorbar(image, label="Share of the task's queries (%)")
    caption = f"Where {variant.label} routes each task's queries after the last stage."
    return Chart("routing", caption, figure)
