"""Calling the command line in this process, and reading what a run wrote."""

import contextlib
import csv
import io
from pathlib import Path

from benchmark.cli.main import main
from tests.support.parts import arguments


def call(*words, **flags):
    """Exit status, standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([*map(str, words), *arguments(flags)])
    return status, out.getvalue(), err.getvalue()


def run(flags, out="run"):
    status, _, err = call("run", **flags, out=out)
    assert status == 0, err
    return Path(out)


def refusal(*words, **flags):
    status, _, err = call(*words, **flags)
    assert status == 2, err
    return err


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def results_of(folder):
    """Every file that must not depend on how a run got to its end."""
    patterns = ("recall.csv", "summary.csv", "routing.csv", "losses.csv", "weights/*", "outcomes/*")
    paths = [path for pattern in patterns for path in folder.glob(pattern)]
    assert paths
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
