"""Progress bars and notes. They go to standard error, so that tables can be piped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_notes_shown = ContextVar("notes_shown", default=True)
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeRemainingColumn(),
    console=_console,
    transient=True,
    refresh_per_second=2,
    speed_estimate_period=3600,
    redirect_stdout=False,
)


def hide_bars() -> None:
    """For a process that shares its terminal with others."""
    _bars.disable = True


@contextmanager
def without_notes() -> Iterator[None]:
    """For a run that is only a step of something else."""
    token = _notes_shown.set(False)
    try:
        yield
    finally:
        _notes_shown.reset(token)


def note(message: str) -> None:
    if _notes_shown.get():
        _console.print(message)


@contextmanager
def bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """A bar with its time remaining, below those already open. Yields what advances it."""
    task = _bars.add_task(description, total=total)
    if _console.is_terminal:
        _bars.start()
    try:
        yield lambda amount: _bars.advance(task, amount)
    finally:
        _bars.remove_task(task)
        if _console.is_terminal and not _bars.tasks:
            _bars.stop()
