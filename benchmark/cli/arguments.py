"""The arguments of each command. The commands' work is in `commands`."""

import argparse
import itertools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from benchmark import __version__
from benchmark.cli import commands
from benchmark.config.resolve import FIELDS
from benchmark.errors import BenchmarkError

_DATA_FLAGS = [
    *("suite", "data", "order", "tasks", "cache"),
    *(name for name in FIELDS if name.startswith("dataset.")),
]
_GRID_FLAGS = ["suite", "data", "device", "precision", "cache"]


def parse(words: list[str]) -> argparse.Namespace:
    """`command` in the result is the function to call, and `flags` holds the run's settings."""
    arguments, extra = _parse_declared(words)
    declared = {name: value for name, value in vars(arguments).items() if name in FIELDS}
    arguments.flags = declared | _undeclared(extra)
    return arguments


def _parse_declared(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The declared arguments, and the words of all other settings."""
    parser = _parser()
    arguments, leftover = parser.parse_known_args(words)
    if not arguments.takes_settings:
        return parser.parse_args(words), []
    # argparse takes the value of a flag that it does not know for a positional argument.
    undeclared = {word for word in leftover if word.startswith("--")}
    declared_words = []
    extra = []
    remaining = iter(words)
    for word in remaining:
        if word not in undeclared:
            declared_words.append(word)
        else:
            value = [] if "=" in word else itertools.islice(remaining, 1)
            extra += [word, *value]
    arguments, leftover = parser.parse_known_args(declared_words)
    return arguments, extra + leftover


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lpi-benchmark", description="A benchmark for continual vision-language learning."
    )
    parser.add_argument("--version", action="version", version=f"lpi-benchmark {__version__}")
    top = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_run(top)
    _add_grid_commands(top)
    _add_result_commands(top)
    _add_method_commands(top)
    _add_data_commands(top)
    return parser


def _add_run(top: Any) -> None:
    run = _add(top, "run", commands.run, FIELDS)
    run.usage = "%(prog)s --method M [--SETTING VALUE ...]"
    run.epilog = "A method's own settings are --options.NAME VALUE."
    _add_config(run)


def _add_grid_commands(top: Any) -> None:
    sweep = _add(top, "sweep", commands.sweep, _GRID_FLAGS)
    sweep.add_argument("file", type=Path, help="YAML settings with a `grid`")
    _add_out(sweep, required=False)

    paper = _add(top, "paper", commands.paper, _GRID_FLAGS)
    paper.add_argument("--seeds", type=int, choices=range(1, 21), metavar="N", help="default: 3")
    paper.add_argument("--uncapped", action="store_true", help="use all the grounding data")
    _add_out(paper, required=False)
    _add_config(paper)

    tune = _add(top, "tune", commands.tune, ["method", *_GRID_FLAGS])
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
    _add_out(tune, required=True)
    _add_config(tune)

    for grid in (sweep, paper, tune):
        grid.epilog = "Any other setting of `run` applies to every run."
        grid.add_argument("--dry-run", action="store_true", help="only list the runs")
        grid.add_argument(
            "--slurm",
            nargs="*",
            metavar="KEY=VALUE",
            help="submit to Slurm, as in partition=gpu gres=gpu:1",
        )


def _add_result_commands(top: Any) -> None:
    report = _add(top, "report", commands.report)
    _add_runs(report)
    report.add_argument("--baseline", metavar="METHOD", help="what differences are taken from")
    report.add_argument(
        "--table",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="YAML that picks a table's rows and columns",
    )
    _add_out(report, required=True)

    pack = _add(top, "pack", commands.pack)
    _add_runs(pack)
    _add_out(pack, required=True)

    imported = _add(top, "import", commands.import_)
    imported.add_argument("file", type=Path, help="a JSON result file")
    _add_out(imported, required=True)

    check = _add(top, "check", commands.check)
    check.add_argument("run", type=Path, metavar="RUN")
    check.add_argument("--against", type=Path, required=True, metavar="RUN")
    for name, meaning in {"recall": "in points", "loss": "relative", "score": "relative"}.items():
        check.add_argument(f"--{name}-tolerance", dest=name, type=float, metavar="X", help=meaning)

    flags = ["method", "router", "backbone", "weights", "device", "precision"]
    predict = _add(top, "predict", commands.predict, flags)
    predict.add_argument("run", type=Path, metavar="RUN")
    predict.add_argument(
        "--image", type=Path, nargs="+", action="extend", metavar="PATH", help="files or folders"
    )
    asked = predict.add_mutually_exclusive_group(required=True)
    asked.add_argument("--text", metavar="T")
    asked.add_argument(
        "--queries", type=Path, metavar="FILE", help="a text on each line, or a table of pairs"
    )
    predict.add_argument("--top", type=_positive, metavar="K", help="answers for each query")
    predict.add_argument("--picture", type=Path, metavar="PNG", help="where to draw the boxes")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _add_method_commands(top: Any) -> None:
    _add(top, "list", commands.list_)
    verify = _add(
        top, "verify-method", commands.verify_method, ["router", "backbone", "weights", "device"]
    )
    verify.add_argument("method", metavar="M", help=FIELDS["method"].help)
    verify.epilog = "The method's own settings are --options.NAME VALUE."


def _add_data_commands(top: Any) -> None:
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
        _add_config(action)


def _add_runs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="DIR", help="runs, or folders of them"
    )


def _add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="YAML settings, which flags override"
    )


def _add_out(parser: argparse.ArgumentParser, required: bool) -> None:
    default = None if required else "default: under results/runs"
    parser.add_argument(
        "--out", dest="folder", type=Path, required=required, metavar="DIR", help=default
    )


def _add(
    group: Any, name: str, command: Callable[..., int | None], flags: Collection[str] = ()
) -> argparse.ArgumentParser:
    """A command, described by its function's docstring, with these settings as its flags."""
    parser: argparse.ArgumentParser = group.add_parser(
        name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
    )
    parser.set_defaults(command=command, takes_settings=bool(flags))
    for flag in flags:
        spelling = "--" + (flag if "." in flag else flag.replace("_", "-"))
        parser.add_argument(
            spelling, dest=flag, default=argparse.SUPPRESS, metavar="X", help=FIELDS[flag].help
        )
    return parser


def _undeclared(words: list[str]) -> dict[str, str]:
    """A method's options, other spellings, and typing errors, which get a suggestion later."""
    flags = {}
    remaining = iter(words)
    for word in remaining:
        name, joined, value = word.removeprefix("--").partition("=")
        following = value if joined else next(remaining, None)
        if not word.startswith("--") or following is None:
            raise BenchmarkError(f"Cannot read {word!r}. Settings are given as --NAME VALUE.")
        flags[name] = following
    return flags
