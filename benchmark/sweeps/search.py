"""Which settings a tuning tries: a fixed number of points, and one step past a winner's edge."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from benchmark.errors import BenchmarkError
from benchmark.sweeps.grid import MOST_RUNS
from benchmark.utils.storage import digest

Point = dict[str, Any]  # a value for each searched setting

_LEAST_RATES = 3


class Axis(NamedTuple):
    values: list[Any]  # the likeliest first
    beyond: dict[Any, Any]  # for the lowest and the highest number, the next one outwards


def rate_axis(centre: float, trials: int, other_axes: Mapping[str, Axis]) -> Axis:
    """Rates about a factor of three apart, enough of them to fill the trials."""

    def rate(steps: int) -> float:
        return float(f"{centre * 10 ** (steps / 2):.1g}") if steps else centre

    combinations = math.prod(len(axis.values) for axis in other_axes.values())
    count = max(min(trials, _LEAST_RATES), math.ceil(trials / combinations))
    steps = sorted(range(-(count // 2), count - count // 2), key=abs)
    lowest = min(steps)
    highest = max(steps)
    beyond = {rate(lowest): rate(lowest - 1), rate(highest): rate(highest + 1)}
    return Axis([rate(step) for step in steps], beyond if count > 1 else {})


def listed_axis(values: Sequence[Any], default: Any) -> Axis:
    distinct = [value for index, value in enumerate(values) if value not in values[:index]]
    distinct.sort(key=lambda value: bool(value != default))
    if len(distinct) < 2 or not all(type(value) in (int, float) for value in distinct):
        return Axis(distinct, {})
    rising = sorted(distinct)
    return Axis(distinct, {rising[0]: _next_after(rising[::-1]), rising[-1]: _next_after(rising)})


def _next_after(numbers: Sequence[Any]) -> Any:
    """Continue 2, 4, 6 by its difference, and 1, 10, 100 or 4, 8 by its ratio."""
    before, last = numbers[-2:]
    evenly_spaced = len(numbers) > 2 and math.isclose(last - before, before - numbers[-3])
    by_difference = evenly_spaced or min(before, last) <= 0
    following = 2 * last - before if by_difference else last * last / before
    return round(following) if isinstance(last, int) else float(f"{following:.3g}")


def choose_points(axes: Mapping[str, Axis], trials: int) -> list[Point]:
    """The likeliest point, then those whose values have been tried least."""
    combinations = math.prod(len(axis.values) for axis in axes.values())
    if combinations > MOST_RUNS:
        raise BenchmarkError(f"The search is over the limit of {MOST_RUNS:,} combinations.")
    if combinations < trials:
        raise BenchmarkError(
            f"The search has {combinations} combinations, fewer than the {trials} trials that "
            f"every method gets. List more values, or give every method --trials {combinations}."
        )
    # A candidate holds an index into each axis. Ties go by a digest, which favours no corner.
    likeliest, *candidates = itertools.product(*(range(len(a.values)) for a in axes.values()))
    candidates.sort(key=digest)
    chosen = [likeliest]
    while len(chosen) < trials:
        uses = Counter(pair for candidate in chosen for pair in enumerate(candidate))
        least_tried = min(candidates, key=lambda c: sum(uses[pair] for pair in enumerate(c)))
        candidates.remove(least_tried)
        chosen.append(least_tried)
    return [
        {name: axes[name].values[index] for name, index in zip(axes, candidate, strict=True)}
        for candidate in sorted(chosen)
    ]


def steps_outwards(axes: Mapping[str, Axis], winner: Point) -> Point:
    """The next value of each setting in which the winner lies at an edge."""
    steps = {}
    for name, axis in axes.items():
        for edge, beyond in axis.beyond.items():
            if winner[name] == edge and beyond not in axis.values:
                steps[name] = beyond
    return steps
