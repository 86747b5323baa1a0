"""What the tables of a comparison say, for one split and direction."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmark.errors import some
from benchmark.metrics import summarise
from benchmark.reports.comparisons import Comparison, Variant, shown_value
from benchmark.reports.contrasts import Contrasts
from benchmark.reports.table import Cell, Mean, Table
from benchmark.runs.results import ONE_PHOTO
from benchmark.runs.tables import KS, Key

_SPREAD = "Mean ± standard deviation over n runs"
_LEAST_SWEPT_VALUES = 3


def score(variant: Variant, key: Key, k: int, column: str) -> Mean:
    return Mean.of([run.summary[key][k][column] for run in variant.runs])


def recall_tables(comparison: Comparison, key: Key) -> Iterator[Table]:
    """Those that need no per-query outcomes."""
    yield _scores("results", "Final recall and forgetting (F)", comparison.main, key)
    remaining = [variant for variant in comparison.variants if variant.changes]
    for method, setting in dict.fromkeys((v.method, name) for v in remaining for name in v.changes):
        if len(swept := comparison.along(method, setting)) >= _LEAST_SWEPT_VALUES:
            values = sorted(
                swept,
                key=lambda value: (value if isinstance(value, int | float) else 0, str(value)),
            )
            label = min((variant.runs[0].provenance.label for variant in swept.values()), key=len)
            name = f"{method}-{setting.rpartition('.')[2]}"
            table = _scores(name, f"{label} by {setting}", [swept[v] for v in values], key, setting)
            yield table
            remaining = [v for v in remaining if v not in swept.values()]
    if methods := {variant.method for variant in remaining}:
        shown = [
            v
            for v in comparison.variants
            if v in remaining or (v.method in methods and not v.changes)
        ]
        yield _scores("ablations", "Variants of the methods", shown, key)
    yield _by_task(comparison, key)
    yield from _settings(comparison)
    yield from _omissions(comparison)


def _settings(comparison: Comparison) -> Iterator[Table]:
    """A row's label leaves out what is usual for its method, such as its rate. This does not."""
    names = comparison.differing_settings()
    if names:
        rows: list[list[Cell]] = [
            [variant.label, *(shown_value(n, variant.settings.get(n, "n/a")) for n in names)]
            for variant in comparison.variants
        ]
        caption = "Every setting that differs between the rows. n/a: it has no effect there."
        yield Table("settings", caption, dict.fromkeys(["Method", *names]), rows)


def _omissions(comparison: Comparison) -> Iterator[Table]:
    methods_by_note: dict[tuple[str, int], list[str]] = {}
    for variant in comparison.variants:
        about = variant.runs[0].provenance
        notes = [(f"Left out: {what}", count) for what, count in about.left_out.items()]
        notes += [(f"Cut to the model's length: {s} texts", n) for s, n in about.texts_cut.items()]
        for note, count in notes:
            if count:
                methods_by_note.setdefault((note, count), []).append(variant.label)
    rows: list[list[Cell]] = [
        [note, count, "all" if len(labels) == len(comparison.variants) else "; ".join(labels)]
        for (note, count), labels in methods_by_note.items()
    ]
    if rows:
        columns = dict.fromkeys(["What", "Number", "Methods"])
        yield Table("omissions", "What the runs left out of the data, or cut short.", columns, rows)


def _scores(
    name: str, about: str, variants: Sequence[Variant], key: Key, setting: str = ""
) -> Table:
    columns: dict[str, Any] = {setting or "Method": None, "n": None}
    columns |= {f"R@{k}": max for k in KS} | {"Average R@1": max} | {f"F@{k}": min for k in KS}
    rows: list[list[Cell]] = [
        [
            _value_of(variant, setting) if setting else variant.label,
            len(variant.runs),
            *(score(variant, key, k, "final") for k in KS),
            score(variant, key, 1, "average"),
            *(score(variant, key, k, "forgetting") for k in KS),
        ]
        for variant in variants
    ]
    if not variants[0].runs[0].provenance.imported:
        columns |= {"Parameters a task": None, "Minutes": None}
        for row, variant in zip(rows, variants, strict=True):
            row.append(max(variant.runs[0].provenance.trained_parameters.values(), default=0))
            row.append(Mean(float(np.mean([run.seconds for run in variant.runs])) / 60, math.nan))
    caption = f"{about}. {_SPREAD}."
    if single := {task for v in variants for task in v.runs[0].provenance.untrainable_tasks}:
        caption += f" {ONE_PHOTO}: {some(sorted(single))}."
    return Table(name, caption, columns, rows, _privileged(variants))


def _value_of(variant: Variant, setting: str) -> str:
    value = str(variant.runs[0].identity[setting])
    return f"{value}, {variant.privilege}" if variant.privilege else value


def _privileged(variants: Sequence[Variant]) -> list[int]:
    return [row for row, variant in enumerate(variants) if variant.privilege]


def _by_task(comparison: Comparison, key: Key) -> Table:
    rows: list[list[Cell]] = [
        [
            task,
            *(
                Mean.of([r.recall[key][0, -1, r.tasks.index(task)] for r in v.runs])
                for v in comparison.main
            ),
        ]
        for index, task in enumerate(comparison.first.tasks)
        if not np.isnan(comparison.first.recall[key][0, :, index]).all()
    ]
    labels = [variant.label for variant in comparison.main]
    # Two methods can share a label, and a column needs a name of its own.
    names = [
        v.label if labels.count(v.label) == 1 else f"{v.label} ({v.method})"
        for v in comparison.main
    ]
    return Table("tasks", "Final R@1 of each task.", dict.fromkeys(["Task", *names]), rows)


def query_tables(
    comparison: Comparison, contrasts: Contrasts, baseline: Variant
) -> Iterator[Table]:
    key = contrasts.key
    if others := [variant for variant in comparison.variants if variant is not baseline]:
        rows: list[list[Cell]] = [
            [v.label, len(v.runs), *(contrasts.difference(v, baseline, k) for k in KS)]
            for v in others
        ]
        caption = f"Recall minus that of {baseline.label}; 95% intervals over photos and seeds."
        if any(variant.learns and len(variant.runs) == 1 for variant in comparison.variants):
            caption += " †: from a single run, so over photos only."
        yield Table(
            "differences", caption, dict.fromkeys(["Method", "n", *(f"R@{k}" for k in KS)]), rows
        )

    rows = []
    for variant in comparison.main:
        total = np.array([run.summary[key][1]["forgetting"] for run in variant.runs])
        ideal = [summarise(run.tables.true_task_recall[key][0]).forgetting for run in variant.runs]
        parts = (Mean.of(list(values)) for values in (total, ideal, total - ideal))
        rows.append([variant.label, *parts, score(variant, key, 1, "routing_cost")])
    caption = "Forgetting of R@1: what remains under true-task routing, and the rest."
    names = ["Method", "Forgetting", "From gallery or weights", "From routing", "Routing cost"]
    yield Table("forgetting", caption, dict.fromkeys(names), rows)

    if key[1] == "box" and contrasts.kinds:
        rows = [
            [
                v.label,
                *(
                    Mean.of(contrasts.sample(v).values[:, m].mean(1).tolist())
                    for m in contrasts.kinds.values()
                ),
            ]
            for v in comparison.main
        ]
        headings = {f"{kind} ({mask.sum()})": max for kind, mask in contrasts.kinds.items()}
        yield Table(
            "kinds",
            "Final R@1 by kind of expression, with their numbers.",
            {"Method": None, **headings},
            rows,
            _privileged(comparison.main),
        )
