"""The `Options` of a method, a router or a backbone."""

import dataclasses
from collections.abc import Mapping
from typing import Any, get_type_hints

import msgspec

from benchmark.errors import BenchmarkError


def _are_plain_options(options: type) -> bool:
    """Whether the class is itself a dataclass, and each of its values is a field with a default."""
    if "__dataclass_fields__" not in vars(options):
        return False
    fields = dataclasses.fields(options)
    if any(field.default is field.default_factory is dataclasses.MISSING for field in fields):
        return False
    public = {name for name in vars(options) if not name.startswith("_")}
    untyped = public - {field.name for field in fields}
    return all(callable(getattr(options, name)) for name in untyped)


def require_plain_options(options: type, owner: str) -> None:
    if not _are_plain_options(options):
        raise BenchmarkError(
            f"{owner}: mark `Options` with @dataclass(frozen=True), "
            "and give each option a type and a default."
        )


def typed_options(owner: Any, values: Mapping[str, Any]) -> Any:
    """An instance of the class's `Options`, from the plain values that settings hold."""
    # One by one, since msgspec leaves a cache on a class, which would change a notebook's digest.
    types = get_type_hints(owner.Options)
    return owner.Options(**{name: msgspec.convert(v, types[name]) for name, v in values.items()})
