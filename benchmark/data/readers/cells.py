"""What a table's cell holds: one text, a list of texts, or the numbers of a box."""

import ast
import json
import re
import reprlib
import warnings
from typing import Any

from benchmark.errors import BenchmarkError

_THOUSANDS = re.compile(r"(-?[1-9]\d{0,2})[,.](\d{3})")
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
# As JSON, Python, NumPy and SQL write them. Round or curly brackets around one text are prose.
_LIST = re.compile(
    rf"\[\s*(?:{_QUOTED}[,\s]*)*\]|[({{]\s*(?:{_QUOTED}[,\s]*){{2,}}[)}}]", re.DOTALL
)
_LOOKS_LIKE_A_LIST = re.compile(r"""\[\s*(?:[\[{]\s*)?["']""")


def one_text(value: Any, column: str) -> str:
    if value is None:
        raise BenchmarkError(f"there is no {column}.")
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise BenchmarkError(f"the {column} must be one piece of text, not {reprlib.repr(value)}.")
    return str(value).strip()


def texts(value: Any) -> list[str]:
    """A cell may hold all the captions of its image, as a list."""
    if not isinstance(value, list):
        text = one_text(value, "text")
        if _LIST.fullmatch(text):
            value = [_unquoted(quoted) for quoted in re.findall(_QUOTED, text, re.DOTALL)]
        elif text.endswith("]") and _LOOKS_LIKE_A_LIST.match(text):
            raise BenchmarkError("the text looks like a list, but not of texts. Give each a row.")
        else:
            return [text]
    return [one_text(item, "text") for item in value] or [""]


def _unquoted(quoted: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # about backslashes that escape nothing
            text = (
                json.loads(quoted, strict=False) if _is_json(quoted) else ast.literal_eval(quoted)
            )
        return str(text.encode().decode())  # This refuses half a surrogate pair.
    except (ValueError, SyntaxError) as error:
        raise BenchmarkError(f"cannot read {reprlib.repr(quoted)} in the list of texts.") from error


def _is_json(quoted: str) -> bool:
    """Python too uses double quotes at times, with escapes of its own."""
    return quoted.startswith('"') and not re.search(r"\\[xU]", quoted)


def box_cells(value: Any) -> list[Any]:
    """The parts of a cell that holds a whole box."""
    if isinstance(value, str):
        return re.split(r"[,;\s]+", value.strip("[]() "))
    return value if isinstance(value, list) else []


def number(value: Any, decimal_commas: bool) -> float:
    """`decimal_commas`: whether the table has any, which makes a point ambiguous too."""
    text = str(value).strip()
    grouped = _THOUSANDS.fullmatch(text)
    if grouped and (decimal_commas or "," in text):
        whole = "".join(grouped.groups())
        fraction = ".".join(grouped.groups())
        raise BenchmarkError(f"{text!r} could be {whole} or {fraction}. Write it another way.")
    try:
        return float(text.replace(",", "."))
    except ValueError as error:
        found = reprlib.repr(value)
        raise BenchmarkError(f"the box has {found} where a number belongs.") from error
