"""A few captions, with the best images that each method finds for them."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps

from benchmark.data.examples import text_key
from benchmark.reports.comparisons import Comparison
from benchmark.reports.figures import Chart, short
from benchmark.reports.scores import Scores
from benchmark.runs.queries import found_thumbnail
from benchmark.runs.recall import Key
from benchmark.runs.results import Query
from benchmark.utils.prefetch import chunks

_METHODS_PER_GRID = 12
_SIDE = 120  # pixels
_BORDER = 8
_RIGHT = "#009E73"


def retrieved_grids(comparison: Comparison, key: Key) -> Iterator[Chart]:
    """Older runs, and runs that are kept without their thumbnails, are left out."""
    shown = {v.label: _strips(v.runs[0], key) for v in comparison.main}
    shown = {label: strips for label, strips in shown.items() if strips}
    if not shown:
        return
    shared = set.intersection(*(set(strips) for strips in shown.values()))
    captions = sorted(shared)
    for number, labels in enumerate(chunks(list(shown), _METHODS_PER_GRID) if captions else (), 1):
        figure = Figure((1.4 + 1.9 * len(captions), 1.3 + 0.62 * len(labels)), layout="constrained")
        grid = figure.subplots(len(labels), len(captions), squeeze=False)
        for row, label in zip(grid, labels, strict=True):
            for axes, caption in zip(row, captions, strict=True):
                axes.imshow(shown[label][caption])
                axes.set(xticks=[], yticks=[], frame_on=False)
            row[0].set_ylabel(short(label), rotation=0, ha="right", va="center", size=8)
        for axes, (task, text) in zip(grid[0], captions, strict=True):
            axes.set_title(
                "\n".join([f"{short(task)}:", *textwrap.wrap(text, 32, max_lines=4)]), size=7
            )
        frame = Rectangle((0, 0), 1, 1, fill=False, color=_RIGHT, lw=2)
        figure.legend([frame], ["Right image"], loc="outside lower center", frameon=False)
        caption_text = (
            "A seeded caption of some tasks, with each method's best images from the left."
        )
        yield Chart(f"examples-{number}", caption_text, figure)


def _strips(run: Scores, key: Key) -> dict[tuple[str, str], Image.Image]:
    """The images of each example side by side, by its task and its text."""
    split, _ = key
    rows = run.outcome(len(run.tasks) - 1, *key, "example_rows")
    found = run.outcome(len(run.tasks) - 1, *key, "example_images")
    if rows is None or found is None or not (run.folder / "thumbnails").is_dir():
        return {}
    captions = run.queries[key]
    gallery = run.queries[split, "i2t"]
    strips = {}
    for row, images in zip(rows, found.tolist(), strict=True):
        query = captions[row]
        right = _right_images(run, query)
        tiles = [
            _tile(run.thumbnail(found_thumbnail(split, n)), gallery[n].image in right)
            for n in images
        ]
        strips[query.task, str(query.text)] = Image.fromarray(np.hstack(tiles))
    return strips


def _right_images(run: Scores, query: Query) -> set[str]:
    """The right answers to a caption, by the rule that the run was scored with."""
    if run.identity["eval.match"] == "pair":
        return {query.image}
    captions = run.queries[query.split, query.direction]
    words = text_key(str(query.text))
    described = {c.copy_of or c.image for c in captions if text_key(str(c.text)) == words}
    return {c.image for c in captions if (c.copy_of or c.image) in described}


def _tile(image: Image.Image, is_right: bool) -> Any:
    fitted = ImageOps.fit(image, (_SIDE, _SIDE))
    return np.asarray(ImageOps.expand(fitted, _BORDER, _RIGHT if is_right else "white"))
