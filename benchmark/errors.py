"""The one exception that the command line turns into a message."""

from collections.abc import Iterable
from difflib import get_close_matches


class BenchmarkError(Exception):
    """Something that the user can mend: a setting, a file, a diverging run."""


class DivergenceError(BenchmarkError):
    """Training reached a value that is not finite. In tuning, that is a trial's result."""


class MissingSiteError(BenchmarkError):
    """A method needs a site that the backbone lacks. The runner adds the names of both."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> BenchmarkError:
    """An error that suggests the nearest valid name, or lists them all."""
    names = sorted(valid)
    nearest = get_close_matches(name.lower(), names, n=1)
    if nearest:
        return BenchmarkError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    return BenchmarkError(f"Unknown {kind} {name!r}. Choose from: {', '.join(names) or '(none)'}.")


def first_few(names: Iterable[object], limit: int = 10, separator: str = ", ") -> str:
    """The first few of a possibly long list, for a message."""
    listed = [str(name) for name in names]
    shown = listed[:limit]
    if len(listed) > limit:
        shown.append(f"and {len(listed) - limit} more")
    return separator.join(shown)
