"""Items and seconds of each phase of a run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Timing:
    def __init__(self) -> None:
        self.phases: dict[str, tuple[int, float]] = {}

    def add(self, phase: str, items: int, seconds: float) -> None:
        before_items, before_seconds = self.phases.get(phase, (0, 0.0))
        self.phases[phase] = before_items + items, before_seconds + seconds

    @contextmanager
    def measure(self, phase: str, items: int) -> Iterator[None]:
        """Each phase ends by fetching its results, so the clock needs no wait for the GPU."""
        start = time.perf_counter()
        yield
        self.add(phase, items, time.perf_counter() - start)
