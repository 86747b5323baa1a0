"""The supplement's grids: an example a task, with each method's five best boxes."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, HPacker, TextArea, VPacker
from matplotlib.patches import Rectangle
from PIL import Image

from benchmark.reports.claims import ROLES
from benchmark.reports.comparisons import Comparison, Variant
from benchmark.reports.figures import Chart, short
from benchmark.runs.recall import Key
from benchmark.runs.results import BOX_COLOURS, Query
from benchmark.utils.prefetch import chunks

_TASKS_PER_GRID = 6
_METHODS_PER_GRID = 7
_LINE_LENGTH = 18
_MOST_LINES = 6
_EDGE: list[Any] = [patheffects.withStroke(linewidth=2.6, foreground="black")]  # for white on white
_CAPTION = "A seeded example of each task. The words that name the target are red."


def _column_groups(variants: Sequence[Variant]) -> list[Sequence[Variant]]:
    """Where the supplement's methods are all present, they get its grid to themselves."""
    supplements = [variant for variant in variants if variant.method in ROLES.values()]
    if len(supplements) != len(ROLES):
        return chunks(variants, _METHODS_PER_GRID)
    others = [variant for variant in variants if variant not in supplements]
    return [supplements, *chunks(others, _METHODS_PER_GRID)]


def grids(comparison: Comparison, key: Key) -> Iterator[Chart]:
    # Runs may be kept without their thumbnails, and any run of a comparison has the same ones.
    runs = (run for variant in comparison.variants for run in variant.runs)
    first = next((run for run in runs if (run.folder / "thumbnails").is_dir()), None)
    if first is None:
        return
    queries = first.sorted_queries(key)
    example_of = {query.task: row for row, query in enumerate(queries) if query.thumbnail}
    rows = [example_of[task] for task in first.tasks if task in example_of]
    parts = itertools.product(_column_groups(comparison.main), chunks(rows, _TASKS_PER_GRID))
    for number, (variants, part) in enumerate(parts, 1):
        found = [variant.runs[0].last(key, "boxes") for variant in variants]
        titles = ["Ground truth", *(short(variant.label, 20) for variant in variants)]
        figure = Figure(
            (max(5.5, 1.35 * (len(titles) + 1)), 1.3 * len(part) + 0.6), layout="constrained"
        )
        grid = figure.subplots(len(part), len(titles) + 1, squeeze=False)
        for (words, *pictures), row in zip(grid, part, strict=True):
            query = queries[row]
            _write(words, query, first.identity["model.annotated_spans"])
            thumbnail = first.thumbnail(str(query.thumbnail))
            for axes, title, boxes in zip(pictures, titles, [None, *found], strict=True):
                _draw(axes, thumbnail, query, [] if boxes is None else boxes[row].tolist())
                axes.set_title(title if row == part[0] else "", size=8)
        _add_legend(figure)
        yield Chart(f"examples-{number}", _CAPTION, figure)


def _add_legend(figure: Figure) -> None:
    handles = [
        Rectangle((0, 0), 1, 1, fill=False, color=c, lw=1.4) for c in ("white", *BOX_COLOURS)
    ]
    handles[0].set_path_effects(_EDGE)
    labels = ["Target", "Best box", "2nd", "3rd", "4th", "5th"]
    figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False, fontsize=8)


def _draw(axes: Axes, thumbnail: Image.Image, query: Query, boxes: list[list[float]]) -> None:
    assert query.size is not None
    assert query.box is not None
    axes.imshow(thumbnail, extent=(0, query.size[0], query.size[1], 0))
    axes.add_patch(
        Rectangle(
            query.box[:2], *query.box[2:], fill=False, color="white", lw=1.4, path_effects=_EDGE
        )
    )
    for rank, ((x1, y1, x2, y2), colour) in enumerate(zip(boxes, BOX_COLOURS, strict=False)):
        width = 0.7 if rank else 1.6
        axes.add_patch(
            Rectangle(
                (x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, lw=width, zorder=9 - rank
            )
        )
    axes.set(xticks=[], yticks=[])


def _write(axes: Axes, query: Query, annotated: bool) -> None:
    """The task and the wrapped expression, with the words that name the target in red."""
    text = query.text or ""
    spans = query.spans if annotated and query.spans is not None else [(0, len(text))]
    lines: list[list[TextArea]] = [
        [TextArea(short(query.task), textprops={"weight": "bold", "size": 8})]
    ]
    used = _LINE_LENGTH
    for word in re.finditer(r"\S+", text):
        used = used + len(word[0]) + 1
        if used > _LINE_LENGTH:
            lines.append([])
            used = len(word[0])
        named = any(begin < word.end() and word.start() < end for begin, end in spans)
        lines[-1].append(
            TextArea(short(word[0]), textprops={"color": "red" if named else "black", "size": 8})
        )
    packed = [
        HPacker(children=list(line), sep=2.5, align="baseline") for line in lines[: _MOST_LINES + 1]
    ]
    block = VPacker(children=list(packed), sep=2, align="left")
    axes.add_artist(
        AnnotationBbox(
            block, (0, 0.5), xycoords="axes fraction", box_alignment=(0, 0.5), frameon=False
        )
    )
    axes.set_axis_off()
