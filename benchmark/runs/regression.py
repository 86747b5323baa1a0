"""`check`: what moved between two runs. Losses and scores show breaks that recall is blind to."""

import csv
import io
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmark.runs.results import COLUMNS, Results
from benchmark.runs.tables import Tables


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
    changes = list(_changes(run, baseline, tolerances))
    # Two runs whose tables are cut alike would agree in all that is left.
    yield from changes or [*_stale_tables(run), *_stale_tables(baseline)]


def _stale_tables(run: Results) -> Iterator[str]:
    if run.provenance.imported:
        return
    for name, text in Tables.of(run).files().items():
        derived = csv.DictReader(io.StringIO(text, newline=""))
        for stored_row, derived_row in itertools.zip_longest(run.rows(name), derived):
            if not (stored_row and derived_row and _agree(stored_row, derived_row, COLUMNS[name])):
                yield f"{run.folder / name} does not follow from the run's outcomes"
                break


def _agree(stored: dict[str, str], derived: dict[str, str], columns: dict[str, type]) -> bool:
    numbers = [
        [float(row[name] or "nan") for name, kind in columns.items() if kind is not str]
        for row in (stored, derived)
    ]
    return np.allclose(numbers[0], numbers[1], atol=1e-4, equal_nan=True)


def _changes(run: Results, baseline: Results, tolerances: Tolerances) -> Iterator[str]:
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
                row[column] or "nan"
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
