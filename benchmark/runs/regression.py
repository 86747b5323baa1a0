"""`check`: what moved between two runs. Losses and scores show breaks that recall is blind to."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmark.runs.results import Results


class Tolerances(NamedTuple):
    recall: float = 0.5  # points, for routing accuracy too
    loss: float = 1e-3  # relative, or absolute for a loss below 1
    score: float = 1e-3  # likewise


def moved(run: Results, baseline: Results, tolerances: Tolerances) -> Iterator[str]:
    """A line for each cell beyond its tolerance, or present on one side only."""
    for side in (run, baseline):
        if not side.provenance.finished:
            yield f"{side.folder} is not finished"
            return
    yield from _cells(run, baseline, "recall.csv", "recall", tolerances.recall)
    if not (run.provenance.imported or baseline.provenance.imported):
        yield from _cells(run, baseline, "routing.csv", "accuracy", tolerances.recall)
        yield from _cells(run, baseline, "losses.csv", "value", tolerances.loss, relative=True)
        yield from _scores(run, baseline, tolerances.score)


def _cells(
    run: Results,
    baseline: Results,
    file: str,
    column: str,
    tolerance: float,
    relative: bool = False,
) -> Iterator[str]:
    now, before = (
        {
            ", ".join(f"{k} {v}" for k, v in row.items() if k not in (column, "queries")): float(
                row[column]
            )
            for row in side.rows(file)
        }
        for side in (run, baseline)
    )
    for cell in before | now:
        old, new = before.get(cell, math.nan), now.get(cell, math.nan)
        if not abs(new - old) <= tolerance * (max(1, abs(old)) if relative else 1):
            yield f"{file}, {cell}: {old:g} -> {new:g}".replace(": nan", ": absent").replace(
                "> nan", "> absent"
            )


def _scores(run: Results, baseline: Results, tolerance: float) -> Iterator[str]:
    now, before = (
        {key: [(q.task, q.image, q.text) for q in queries] for key, queries in side.queries.items()}
        for side in (run, baseline)
    )
    if now != before or run.tasks != baseline.tasks:
        yield "queries.jsonl: the runs were tested on different queries"
        return
    for (split, direction), queries in run.queries.items():
        for stage in range(len(run.tasks)):
            new, old = (side.outcome(stage, split, direction, "score") for side in (run, baseline))
            if new is not None and old is not None:
                excess = np.abs(new - old) / np.maximum(1, np.abs(old))
                if count := np.sum(~(excess <= tolerance)):
                    worst = queries[row := int(excess.argmax())]
                    yield (
                        f"scores, split {split}, direction {direction}, stage {stage}: {count} of "
                        f"{len(new)} moved; most for {worst.text or worst.image!r}, "
                        f"{old[row]:g} -> {new[row]:g}"
                    )
