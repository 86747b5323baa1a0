"""Settings by dotted name, and typed values from what users type."""

import reprlib
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec
from msgspec import inspect as shapes

from benchmark.config import yaml_files
from benchmark.errors import BenchmarkError, unknown_name

_NULLS = {"", "~", "null", "none"}
_TRUE = dict.fromkeys(("true", "yes", "on", "1"), True)
_FALSE = dict.fromkeys(("false", "no", "off", "0"), False)
_TRUTHS = _TRUE | _FALSE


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
            found[prefix + name] = Field(kind, _help_text(kind))
    return found


def _help_text(kind: Any) -> str:
    """The text in `Annotated[int, "text"]`."""
    extras = get_args(kind)[1:] if get_origin(kind) is Annotated else ()
    return next((extra for extra in extras if isinstance(extra, str)), "")


def convert(name: str, value: Any, kind: Any, where: str) -> Any:
    """A setting's value as the type `kind`. `name` and `where` are for the error message."""
    typed = _from_text(name, value.strip(), kind, where) if isinstance(value, str) else value
    try:
        return msgspec.convert(typed, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BenchmarkError(
            f"{where}: {name} cannot be {reprlib.repr(value)}. {error}."
        ) from error


def _from_text(name: str, text: str, kind: Any, where: str) -> Any:
    """What the text means for this type, in the spellings that people use."""
    shape = shapes.type_info(kind)
    alternatives = shape.types if isinstance(shape, shapes.UnionType) else (shape,)
    expected = alternatives[0]
    word = text.lower()
    if word in _NULLS and shapes.NoneType() in alternatives:
        return None
    if isinstance(expected, shapes.BoolType):
        return _TRUTHS.get(word, word)
    if isinstance(expected, shapes.LiteralType):
        choices = {str(choice).lower(): choice for choice in expected.values}
        if word not in choices:
            raise BenchmarkError(f"{where}: {unknown_name(name, text, choices)}")
        return choices[word]
    if isinstance(expected, shapes.CollectionType | shapes.TupleType):
        return parse_list(text, where)
    if isinstance(expected, shapes.FloatType | shapes.IntType):
        return _number(text)
    return text


def parse_list(text: str, where: str) -> Any:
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
    """From {"train.rate": 1} to {"train": {"rate": 1}}."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        parent = nested.setdefault(section, {}) if section else nested
        parent[name] = value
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
