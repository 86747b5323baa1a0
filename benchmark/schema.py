"""Settings by dotted name, and typed values from what users type."""

import reprlib
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec
from msgspec import inspect as shapes

from benchmark import yaml_files
from benchmark.errors import BenchmarkError, unknown

_NULLS = {"", "~", "null", "none"}
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


class Field(NamedTuple):
    kind: Any
    help: str


@cache
def fields(owner: type, prefix: str = "") -> dict[str, Field]:
    """The leaves of a struct or dataclass. The result is shared, so do not change it."""
    found: dict[str, Field] = {}
    for name, kind in get_type_hints(owner, include_extras=True).items():
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            found |= fields(kind, f"{prefix}{name}.")
        elif get_origin(kind) is not dict:
            extras = get_args(kind)[1:] if get_origin(kind) is Annotated else ()
            found[prefix + name] = Field(kind, next((e for e in extras if isinstance(e, str)), ""))
    return found


def convert(name: str, value: Any, kind: Any, where: str) -> Any:
    shape = shapes.type_info(kind)
    members = shape.types if isinstance(shape, shapes.UnionType) else (shape,)
    typed, first = value, members[0]
    if isinstance(value, str):
        typed, word = value.strip(), value.strip().lower()
        if word in _NULLS and shapes.NoneType() in members:
            return None
        if isinstance(first, shapes.BoolType):
            typed = _TRUTHS.get(word, word)
        elif isinstance(first, shapes.LiteralType):
            choices = {str(choice).lower(): choice for choice in first.values}
            if word not in choices:
                raise BenchmarkError(f"{where}: {unknown(name, typed, choices)}")
            typed = choices[word]
        elif isinstance(first, shapes.CollectionType | shapes.TupleType):
            typed = _list(typed, where)
        elif isinstance(first, shapes.FloatType | shapes.IntType):
            typed = _number(typed)
    try:
        return msgspec.convert(typed, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BenchmarkError(
            f"{where}: {name} cannot be {reprlib.repr(value)}. {error}."
        ) from error


def _list(text: str, where: str) -> Any:
    """From `1, 2`, `[1, 2]` or `(1, 2)`."""
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1]
    return yaml_files.parse(text if text.startswith("[") else f"[{text}]", where)


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested


def flatten(settings: msgspec.Struct) -> dict[str, Any]:
    """Plain values by dotted name: the opposite of `nest`."""
    flat: dict[str, Any] = {}
    for name, value in msgspec.json.decode(msgspec.json.encode(settings)).items():
        if isinstance(value, dict):
            flat |= {f"{name}.{key}": leaf for key, leaf in value.items()}
        else:
            flat[name] = value
    return flat
