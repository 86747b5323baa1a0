"""What the tables of a comparison say, for one split and direction."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmark.errors import first_few
from benchmark.reports.columns import COSTS, SCORES, score
from benchmark.reports.comparisons import Comparison, Variant, control_rows, shown_value
from benchmark.reports.contrasts import Contrasts
from benchmark.reports.formatting import Cell, Mean, Table
from benchmark.runs.metrics import summarise
from benchmark.runs.recall import KS, Key
from benchmark.runs.results import ONE_PHOTO

_SPREAD = "Mean ± standard deviation over n runs"
_LEAST_SWEPT_VALUES = 3
_MEASURES = ("backward_transfer", "transfer", "stale_index")


def recall_tables(comparison: Comparison, key: Key) -> Iterator[Table]:
    """Those that need no per-query outcomes."""
    yield _scores("results", "Final recall and forgetting (F)", comparison.main, key)
    remaining = [variant for variant in comparison.variants if variant.changes]
    for method, setting in dict.fromkeys((v.method, name) for v in remaining for name in v.changes):
        swept = comparison.along(method, setting)
        if len(swept) >= _LEAST_SWEPT_VALUES:
            values = sorted(
                swept,
                key=lambda value: (value if isinstance(value, int | float) else 0, str(value)),
            )
            label = min((variant.name for variant in swept.values()), key=len)
            name = f"{method}-{setting.rpartition('.')[2]}"
            yield _scores(name, f"{label} by {setting}", [swept[v] for v in values], key, setting)
            remaining = [v for v in remaining if v not in swept.values()]
    methods = {variant.method for variant in remaining}
    if methods:
        shown = [
            v
            for v in comparison.variants
            if v in remaining or (v.method in methods and not v.changes)
        ]
        yield _scores("ablations", "Variants of the methods", shown, key)
    yield _by_task(comparison, key)
    yield from _measures(comparison, key)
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
        provenance = variant.runs[0].provenance
        notes = [(f"Left out: {what}", count) for what, count in provenance.left_out.items()]
        notes += [
            (f"Cut to the model's length: {s} texts", n) for s, n in provenance.texts_cut.items()
        ]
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
        columns |= dict.fromkeys(cost.heading for cost in COSTS.values())
        for row, variant in zip(rows, variants, strict=True):
            row += [cost.value(variant) for cost in COSTS.values()]
    caption = f"{about}. {_SPREAD}."
    single = {task for v in variants for task in v.runs[0].provenance.untrainable_tasks}
    if single:
        caption += f" {ONE_PHOTO}: {first_few(sorted(single))}."
    return Table(name, caption, columns, rows, control_rows(variants))


def _measures(comparison: Comparison, key: Key) -> Iterator[Table]:
    """The further measures that any run has. Each retention set gets a column of its own."""
    variants = comparison.main
    columns = {
        SCORES[measure].heading: [score(variant, key, 1, measure) for variant in variants]
        for measure in _MEASURES
    }
    if not comparison.provenance.imported:
        for name in sorted({name for v in variants for r in v.runs for name in r.retention(key)}):
            columns[f"Retention: {name}"] = [
                Mean.over_runs([run.retention(key).get(name, math.nan) for run in variant.runs])
                for variant in variants
            ]
    measured = {h: c for h, c in columns.items() if not all(math.isnan(m.mean) for m in c)}
    if measured:
        cells = zip(variants, *measured.values(), strict=True)
        rows: list[list[Cell]] = [[variant.label, *means] for variant, *means in cells]
        headings: dict[str, Any] = {"Method": None, **dict.fromkeys(measured, max)}
        caption = f"Transfer between tasks and beyond them, in R@1. {_SPREAD}."
        yield Table("transfer", caption, headings, rows, control_rows(variants))


def _value_of(variant: Variant, setting: str) -> str:
    value = str(variant.runs[0].identity[setting])
    return f"{value}, {variant.privilege}" if variant.privilege else value


def _by_task(comparison: Comparison, key: Key) -> Table:
    def final_recall(variant: Variant, task: str) -> Mean:
        return Mean.over_runs(
            [run.recall[key][0, -1, run.tasks.index(task)] for run in variant.runs]
        )

    variants = comparison.main
    rows: list[list[Cell]] = []
    for index, task in enumerate(comparison.first.tasks):
        has_queries = not np.isnan(comparison.first.recall[key][0, :, index]).all()
        if has_queries:
            rows.append([task, *(final_recall(variant, task) for variant in variants)])
    labels = [variant.label for variant in variants]
    # Two methods can share a label, and a column needs a name of its own.
    names = [v.label if labels.count(v.label) == 1 else f"{v.label} ({v.method})" for v in variants]
    return Table("tasks", "Final R@1 of each task.", dict.fromkeys(["Task", *names]), rows)


def query_tables(
    comparison: Comparison, contrasts: Contrasts, baseline: Variant
) -> Iterator[Table]:
    """Those that need per-query outcomes."""
    if len(comparison.variants) > 1:
        yield _differences(comparison, contrasts, baseline)
    yield _forgetting(comparison, contrasts.key)
    yield from _routing(comparison, contrasts.key)
    _, direction = contrasts.key
    if direction == "box" and contrasts.kinds:
        yield _by_kind(comparison, contrasts)


def _differences(comparison: Comparison, contrasts: Contrasts, baseline: Variant) -> Table:
    rows: list[list[Cell]] = []
    for variant in comparison.variants:
        if variant is not baseline:
            intervals = [contrasts.difference(variant, baseline, k) for k in KS]
            rows.append([variant.label, len(variant.runs), *intervals])
    caption = f"Recall minus that of {baseline.label}; 95% intervals over photos and seeds."
    if any(variant.learns and len(variant.runs) == 1 for variant in comparison.variants):
        caption += " †: from a single run, so over photos only."
    columns = dict.fromkeys(["Method", "n", *(f"R@{k}" for k in KS)])
    return Table("differences", caption, columns, rows)


def _forgetting(comparison: Comparison, key: Key) -> Table:
    rows: list[list[Cell]] = []
    for variant in comparison.main:
        total = np.array([run.summary[key][1]["forgetting"] for run in variant.runs])
        ideal = [summarise(run.tables.true_task_recall[key][0]).forgetting for run in variant.runs]
        parts = [Mean.over_runs(list(values)) for values in (total, ideal, total - ideal)]
        rows.append([variant.label, *parts, score(variant, key, 1, "routing_cost")])
    caption = "Forgetting of R@1: what remains under true-task routing, and the rest."
    names = ["Method", "Forgetting", "From gallery or weights", "From routing", "Routing cost"]
    return Table("forgetting", caption, dict.fromkeys(names), rows)


def _routing(comparison: Comparison, key: Key) -> Iterator[Table]:
    """A row for every variant that routes, so that routers stand side by side."""
    rows: list[list[Cell]] = []
    for variant in comparison.variants:
        accuracy = Mean.over_runs([run.routed_right(key) for run in variant.runs])
        if not math.isnan(accuracy.mean):
            scores = [score(variant, key, 1, column) for column in ("final", "routing_cost")]
            rows.append([variant.label, variant.runs[0].identity["router"], accuracy, *scores])
    if rows:
        caption = "After the last stage: the queries that reach their own task, and final R@1."
        columns = dict.fromkeys(["Method", "Router", "Routed right", "R@1", "Routing cost"])
        yield Table("routers", caption, columns, rows)


def _by_kind(comparison: Comparison, contrasts: Contrasts) -> Table:
    variants = comparison.main
    rows: list[list[Cell]] = []
    for variant in variants:
        hits = contrasts.sample(variant).values  # (runs, queries)
        means = [
            Mean.over_runs(hits[:, mask].mean(1).tolist()) for mask in contrasts.kinds.values()
        ]
        rows.append([variant.label, *means])
    headings = {f"{kind} ({mask.sum()})": max for kind, mask in contrasts.kinds.items()}
    caption = "Final R@1 by kind of expression, with their numbers."
    return Table("kinds", caption, {"Method": None, **headings}, rows, control_rows(variants))
