"""The program's entry point: run a command, and turn a mistake into one message."""

import io
import sys
from collections.abc import Sequence

from benchmark.cli.arguments import parse
from benchmark.errors import BenchmarkError


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A terminal may lack a task name's letters.
            stream.reconfigure(errors="backslashreplace")
    try:
        arguments = parse(list(sys.argv[1:] if argv is None else argv))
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
