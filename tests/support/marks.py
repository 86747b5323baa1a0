"""Cases that only `tox -e slow` runs, so that CI stays short."""

import pytest


def slow_unless(quick, values):
    """For `parametrize`: all values, with those outside `quick` marked as slow."""
    return [v if v in quick else pytest.param(v, marks=pytest.mark.slow) for v in values]
