"""The command line. Commands import what they need when called, so that help stays instant."""

import argparse
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

from benchmark import catalog
from benchmark.errors import BenchmarkError
from benchmark.resolve import FIELDS, resolve, resolve_data

_DATA_FLAGS = [
    *("suite", "data", "recipe", "order", "tasks", "cache"),
    *(name for name in FIELDS if name.startswith("dataset.")),
]


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, extra = parser.parse_known_args(argv)
    if extra and "config" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    try:
        flags = {name: value for name, value in vars(arguments).items() if name in FIELDS}
        status: int = arguments.command(arguments, flags | _undeclared(extra))
        return status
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


def _run(arguments: argparse.Namespace, flags: dict[str, Any]) -> int:
    settings = resolve(flags, arguments.config)
    from benchmark import launch, process
    from benchmark.runs.display import print_summary

    process.tune()
    print_summary(launch.run(settings))
    return 0


def _inspect(arguments: argparse.Namespace, flags: dict[str, Any]) -> int:
    from benchmark.data.inspection import inspect

    return inspect(resolve_data(flags, arguments.config), as_csv=arguments.csv)


def _fetch(arguments: argparse.Namespace, flags: dict[str, Any]) -> int:
    from benchmark.data.fetch import fetch

    fetch(resolve_data(flags, arguments.config), arguments.mirror)
    return 0


def _list(arguments: argparse.Namespace, flags: dict[str, Any]) -> int:
    for kind in ("suite", "method", "backbone", "recipe"):
        print(f"{kind.capitalize()}s")
        for name, path in catalog.entries(kind).items():
            print(f"  {name:18}{catalog.summary(path)}")
    print(f"Routers\n  {'kmeans':18}{catalog.summary(catalog.PACKAGE / 'routing.py')}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmark", description="A benchmark for continual vision-language learning."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = _command(
        commands, "run", _run, "train one method over a suite's tasks and evaluate it", FIELDS
    )
    run.epilog = "A method's own settings are --options.NAME VALUE."
    _command(commands, "list", _list, "show the suites, methods, backbones, recipes and routers")
    data = commands.add_parser("data", help="download or validate a data set")
    actions = data.add_subparsers(required=True, metavar="ACTION")
    fetch = _command(
        actions, "fetch", _fetch, "download what a suite needs into --data", _DATA_FLAGS
    )
    fetch.add_argument("--mirror", metavar="URL", help="a server with the publishers' paths")
    inspect = _command(
        actions, "inspect", _inspect, "count a data set and list its faults", _DATA_FLAGS
    )
    inspect.add_argument("--csv", action="store_true", help="print split,task,images,queries")
    return parser


def _command(
    commands: Any, name: str, action: Callable[..., int], summary: str, flags: Collection[str] = ()
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    parser.set_defaults(command=action)
    if flags:
        parser.usage = "%(prog)s [--SETTING VALUE ...]"
        parser.add_argument("--config", metavar="FILE", help="YAML settings, which flags override")
    for flag in flags:
        spelling = "--" + (flag if "." in flag else flag.replace("_", "-"))
        explanation = FIELDS[flag].help
        parser.add_argument(
            spelling, dest=flag, default=argparse.SUPPRESS, metavar="X", help=explanation
        )
    return parser


def _undeclared(words: list[str]) -> dict[str, str]:
    """A method's options, other spellings, and typing errors, which get a suggestion later."""
    flags, remaining = {}, iter(words)
    for word in remaining:
        name, joined, value = word.removeprefix("--").partition("=")
        if (
            not word.startswith("--")
            or (following := value if joined else next(remaining, None)) is None
        ):
            raise BenchmarkError(f"Cannot read {word!r}. Settings are given as --NAME VALUE.")
        flags[name] = following
    return flags
