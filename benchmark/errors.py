"""The one exception that the command line turns into a message."""

from collections.abc import Iterable
from difflib import get_close_matches


class BenchmarkError(Exception):
    """Something that the user can mend: a setting, a file, a diverging run."""


class DivergenceError(BenchmarkError):
    """Training reached a value that is not finite. In tuning, that is a trial's result."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> BenchmarkError:
    """An error that suggests the nearest valid name, or lists them all."""
    names = sorted(valid)
    if nearest := get_close_matches(name.lower(), names, n=1):
        return BenchmarkError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    return BenchmarkError(f"Unknown {kind} {name!r}. Choose from: {', '.join(names) or '(none)'}.")


def some(names: Iterable[object], limit: int = 10, separator: str = ", ") -> str:
    """The first few of a possibly long list, for a message."""
    listed = [str(name) for name in names]
    rest = [f"and {len(listed) - limit} more"] if len(listed) > limit else []
    return separator.join(listed[:limit] + rest)
