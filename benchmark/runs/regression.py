"""`check`: what moved between two runs. Losses and scores show breaks that recall is blind to."""

import csv
import io
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmark.runs.recall import Key, RecallTables
from benchmark.runs.results import COLUMNS, Results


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
    for name, text in RecallTables.from_results(run).files().items():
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
    now = _values_by_cell(run, file, column)
    before = _values_by_cell(baseline, file, column)
    for cell in before | now:
        old = before.get(cell, math.nan)
        new = now.get(cell, math.nan)
        allowed = tolerance * max(1, abs(old)) if relative else tolerance
        if not abs(new - old) <= allowed:  # An absent value is NaN, and so fails too.
            yield f"{file}, {cell}: {_shown(old)} -> {_shown(new)}"


def _values_by_cell(run: Results, file: str, column: str) -> dict[str, float]:
    """A cell is named by the rest of its row, as in "stage 0, task food, k 1"."""
    values = {}
    for row in run.rows(file):
        parts = [f"{name} {text}" for name, text in row.items() if name not in (column, "queries")]
        values[", ".join(parts)] = float(row[column] or "nan")
    return values


def _shown(value: float) -> str:
    return "absent" if math.isnan(value) else f"{value:g}"


def _asked(run: Results, with_texts: bool) -> dict[Key, list[tuple[str, str, str | None]]]:
    return {
        key: [(query.task, query.image, query.text if with_texts else None) for query in queries]
        for key, queries in run.queries.items()
    }


def _scores(run: Results, baseline: Results, tolerance: float) -> Iterator[str]:
    with_texts = not (run.is_pack or baseline.is_pack)
    if _asked(run, with_texts) != _asked(baseline, with_texts) or run.tasks != baseline.tasks:
        yield "queries.jsonl: the runs were tested on different queries"
        return
    for (split, direction), queries in run.queries.items():
        for stage in range(len(run.tasks)):
            new = run.outcome(stage, split, direction, "score")
            old = baseline.outcome(stage, split, direction, "score")
            if new is None or old is None:
                continue
            change = np.abs(new - old) / np.maximum(1, np.abs(old))
            count = np.sum(~(change <= tolerance))
            if count:
                row = int(change.argmax())
                worst = queries[row].text or queries[row].image
                yield (
                    f"scores, split {split}, direction {direction}, stage {stage}: {count} of "
                    f"{len(new)} moved; most for {worst!r}, {old[row]:g} -> {new[row]:g}"
                )
