"""The answer that a report opens with: who leads, by how much, and how surely."""

import itertools
from collections.abc import Sequence

from benchmark.reports.columns import score
from benchmark.reports.comparisons import Comparison, Variant, legend_of
from benchmark.reports.contrasts import Contrasts
from benchmark.reports.formatting import Cell, Table
from benchmark.reports.intervals import Interval
from benchmark.runs.recall import DIRECTIONS, Key

_LEADERS = 3


def leaders(comparison: Comparison, key: Key, baseline: Variant) -> Table | None:
    """The best few methods. Controls do not compete."""
    ranked = [variant for variant in comparison.main if not variant.is_control]
    ranked.sort(key=lambda variant: -score(variant, key, 1, "final").mean)
    if len(ranked) < 2 or comparison.provenance.imported:
        return None
    contrasts = Contrasts(comparison, key)
    rows: list[list[Cell]] = []
    for variant, following in itertools.pairwise(ranked[: _LEADERS + 1]):
        margins = [contrasts.difference(variant, other) for other in (following, baseline)]
        rows.append([variant.label, score(variant, key, 1, "final"), following.label, *margins])
    split, direction = key
    caption = f"{split.capitalize()}, {DIRECTIONS.get(direction, direction)}: "
    caption += _sentence(comparison, ranked, contrasts.difference(ranked[0], ranked[1]))
    caption += legend_of(ranked[: _LEADERS + 1])
    headings = ["Method", "R@1", "Next best", "Margin over it", f"Margin over {baseline.label}"]
    return Table("leaders", caption, dict.fromkeys(headings), rows)


def _sentence(comparison: Comparison, ranked: Sequence[Variant], margin: Interval) -> str:
    first, second = (variant.label for variant in ranked[:2])
    if comparison.smoke_test:
        return "a smoke test, which is too small to rank methods."
    if margin.sign:
        return f"{first} leads {second} by {margin.estimate:.1f} points."
    if not margin.over_seeds and round(margin.estimate, 1):
        return f"{first} is {margin.estimate:.1f} points above {second}, from a single seed."
    return f"{first} and {second} are too close to call."
