"""Items and seconds of each phase of a run."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class Timing:
    def __init__(self) -> None:
        self.phases: dict[str, tuple[int, float]] = {}
        self._origin = time.perf_counter()

    def add(self, phase: str, items: int, seconds: float) -> None:
        before_items, before_seconds = self.phases.get(phase, (0, 0.0))
        self.phases[phase] = before_items + items, before_seconds + seconds

    @contextmanager
    def measure(self, phase: str, items: int) -> Iterator[None]:
        """Each phase ends by fetching its results, so the clock needs no wait for the GPU."""
        start = time.perf_counter()
        yield
        self.add(phase, items, time.perf_counter() - start)

    def add_the_rest(self, phase: str, items: int) -> None:
        """Give a phase the time that none has been given, so that they add up to the clock's."""
        measured = sum(seconds for _, seconds in self.phases.values())
        self.add(phase, items, time.perf_counter() - self._origin - measured)

    def carry_over(self, phases: Mapping[str, tuple[int, float]]) -> None:
        """Add what was spent before this clock began."""
        for phase, (items, seconds) in phases.items():
            self.add(phase, items, seconds)
            self._origin -= seconds
