"""The command line's arguments, and how errors end. The commands' work is in `commands`."""

import argparse
import io
import itertools
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from benchmark import commands
from benchmark.errors import BenchmarkError
from benchmark.resolve import FIELDS

_DATA_FLAGS = [
    *("suite", "data", "order", "tasks", "cache"),
    *(name for name in FIELDS if name.startswith("dataset.")),
]
_GRID_FLAGS = ["suite", "data", "device", "precision", "cache"]


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A terminal may lack a task name's letters.
            stream.reconfigure(errors="backslashreplace")
    arguments, extra = _parse(list(sys.argv[1:] if argv is None else argv))
    try:
        declared = {name: value for name, value in vars(arguments).items() if name in FIELDS}
        arguments.flags = declared | _undeclared(extra)
        return int(arguments.command(arguments) or 0)
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        advice = "Mend that, and the same command carries on."
        print(f"error: {where}{error.strerror or error}. {advice}", file=sys.stderr)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command carries on from here.", file=sys.stderr)
        return 130
    return 2


def _parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The declared arguments, and the words of all other settings."""
    parser = _parser()
    arguments, leftover = parser.parse_known_args(words)
    if not arguments.takes_settings:
        return parser.parse_args(words), []
    # argparse takes the value of a flag that it does not know for a positional argument.
    undeclared = {word for word in leftover if word.startswith("--")}
    declared_words, extra = [], []
    remaining = iter(words)
    for word in remaining:
        if word not in undeclared:
            declared_words.append(word)
        else:
            extra += [word, *itertools.islice(remaining, 0 if "=" in word else 1)]
    arguments, leftover = parser.parse_known_args(declared_words)
    return arguments, extra + leftover


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmark", description="A benchmark for continual vision-language learning."
    )
    top = parser.add_subparsers(required=True, metavar="COMMAND")
    run = _add(top, "run", commands.run, FIELDS)
    run.epilog = "A method's own settings are --options.NAME VALUE."

    sweep = _add(top, "sweep", commands.sweep, _GRID_FLAGS)
    sweep.add_argument("file", type=Path, help="YAML settings with a `grid`")
    paper = _add(top, "paper", commands.paper, _GRID_FLAGS)
    paper.add_argument("--seeds", type=int, choices=range(1, 21), metavar="N", help="default: 3")
    paper.add_argument("--uncapped", action="store_true", help="use all the grounding data")
    for grid in (sweep, paper):
        grid.add_argument(
            "--out", dest="folder", type=Path, metavar="DIR", help="default: under results/runs"
        )
    tune = _add(top, "tune", commands.tune, ["method", *_GRID_FLAGS])
    tune.add_argument("--out", dest="folder", type=Path, required=True, metavar="DIR")
    tune.add_argument(
        "--trials", type=int, choices=range(1, 101), default=5, metavar="N", help="default: 5"
    )
    tune.add_argument(
        "--search",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUES",
        help="settings to try beside the rate, as in options.rank=2,4,8",
    )
    for grid in (sweep, paper, tune):
        grid.epilog = "Any other setting of `run` applies to every run."
        grid.add_argument("--dry-run", action="store_true", help="only list the runs")
        grid.add_argument(
            "--slurm",
            nargs="*",
            metavar="KEY=VALUE",
            help="submit to Slurm, as in partition=gpu gres=gpu:1",
        )

    report = _add(top, "report", commands.report)
    report.add_argument(
        "runs", nargs="+", type=Path, metavar="DIR", help="runs, or folders of them"
    )
    report.add_argument("--baseline", metavar="METHOD", help="what differences are taken from")
    imported = _add(top, "import", commands.import_)
    imported.add_argument("file", type=Path, help="a JSON result file")
    for writer in (report, imported):
        writer.add_argument("--out", dest="folder", type=Path, required=True, metavar="DIR")

    check = _add(top, "check", commands.check)
    check.add_argument("run", type=Path, metavar="RUN")
    check.add_argument("--against", type=Path, required=True, metavar="RUN")
    for name, meaning in {"recall": "in points", "loss": "relative", "score": "relative"}.items():
        check.add_argument(f"--{name}-tolerance", dest=name, type=float, metavar="X", help=meaning)

    predict = _add(top, "predict", commands.predict, ["method", "weights", "device", "precision"])
    predict.add_argument("run", type=Path, metavar="RUN")
    predict.add_argument(
        "--image", type=Path, nargs="+", action="extend", required=True, metavar="F"
    )
    predict.add_argument("--text", required=True, metavar="T")
    predict.add_argument("--picture", type=Path, metavar="PNG", help="where to draw the boxes")

    _add(top, "list", commands.list_)
    verify = _add(top, "verify-method", commands.verify_method, ["router"])
    verify.add_argument("method", metavar="M", help=FIELDS["method"].help)
    verify.epilog = "The method's own settings are --options.NAME VALUE."
    data = top.add_parser("data", help="Download or validate a data set.")
    actions = data.add_subparsers(required=True, metavar="ACTION")
    fetch = _add(actions, "fetch", commands.fetch, _DATA_FLAGS)
    fetch.add_argument("--mirror", metavar="URL", help="a server with the publishers' paths")
    fetch.add_argument(
        "--skip-digests", action="store_true", help="accept archives that have another digest"
    )
    inspect = _add(actions, "inspect", commands.inspect, _DATA_FLAGS)
    inspect.add_argument("--csv", action="store_true", help="print split,task,images,queries")
    for action in (fetch, inspect):
        action.add_argument(
            "--test-only", action="store_true", help="leave out the training photos"
        )
    for configurable in (run, paper, tune, fetch, inspect):
        configurable.add_argument(
            "--config", type=Path, metavar="FILE", help="YAML settings, which flags override"
        )
    return parser


def _add(
    group: Any, name: str, command: Callable[..., int | None], flags: Collection[str] = ()
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = group.add_parser(
        name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
    )
    parser.set_defaults(command=command, takes_settings=bool(flags))
    if flags is FIELDS:
        parser.usage = "%(prog)s --method M [--SETTING VALUE ...]"
    for flag in flags:
        spelling = "--" + (flag if "." in flag else flag.replace("_", "-"))
        parser.add_argument(
            spelling, dest=flag, default=argparse.SUPPRESS, metavar="X", help=FIELDS[flag].help
        )
    return parser


def _undeclared(words: list[str]) -> dict[str, str]:
    """A method's options, other spellings, and typing errors, which get a suggestion later."""
    flags, remaining = {}, iter(words)
    for word in remaining:
        name, joined, value = word.removeprefix("--").partition("=")
        following = value if joined else next(remaining, None)
        if not word.startswith("--") or following is None:
            raise BenchmarkError(f"Cannot read {word!r}. Settings are given as --NAME VALUE.")
        flags[name] = following
    return flags
