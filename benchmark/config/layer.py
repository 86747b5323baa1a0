"""One source of settings, and which of its lines apply to a run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from benchmark.config import catalog, classes, schema, yaml_files
from benchmark.config.yaml_files import plain_key
from benchmark.errors import BenchmarkError, unknown_name
from benchmark.settings import Settings, TrackName

_SETTINGS_SECTIONS = {name.partition(".")[0] for name in schema.fields(Settings) if "." in name}
SECTIONS = {*_SETTINGS_SECTIONS, "options", "router_options", "backbone_options"}
CHOICES = ("method", "suite", "backbone", "recipe")  # These decide what the layers are.

_TRACKS = get_args(TrackName)
_CONDITIONS = ("per_method", "per_backbone", "per_track", "per_recipe")
# Every config.yaml that a run has written holds these, and hardly a file that a person writes.
_ALWAYS_SAVED = {
    *_SETTINGS_SECTIONS,
    *CHOICES,
    "options",
    "track",
    "weights",
    "data",
    "router",
    "order",
    "tasks",
}


class Layer(NamedTuple):
    """One source of settings: a YAML file, a method's defaults, or the flags."""

    content: Mapping[str, Any]
    where: str  # its name in error messages
    folder: Path  # relative paths start here

    @classmethod
    def read(cls, path: Path) -> Layer:
        return cls(yaml_files.read(path), str(path), path.parent)

    @classmethod
    def of_flags(cls, flags: Mapping[str, Any]) -> Layer:
        return cls(flags, "Command line", Path())

    @property
    def is_saved_config(self) -> bool:
        return self.content.keys() >= _ALWAYS_SAVED


def last_named(layers: Sequence[Layer], key: str) -> tuple[str | None, Layer | None]:
    """A top-level name from the last layer that gives it, and that layer."""
    for layer in reversed(layers):
        for name, value in layer.content.items():
            if plain_key(name) == key:
                return schema.convert(key, value, str, layer.where), layer
    return None, None


def dotted_values(
    layer: Layer, applying: set[tuple[str, str]], only_per_method: bool = False
) -> Iterator[tuple[str, Any]]:
    """`per_KIND: {NAME: ...}` comes last, and only if `applying` holds (KIND, NAME)."""
    conditional = []
    where = layer.where
    for typed, value in _items(layer.content, "A section", where):
        key = plain_key(typed)
        if key in _CONDITIONS:
            kind = key.removeprefix("per_")
            for name, section in _items(value, key, where):
                if (kind, _condition(kind, name, layer)) in applying:
                    conditional.append((kind, section))
        elif only_per_method:
            continue
        elif key in SECTIONS:
            yield from ((f"{key}.{name}", leaf) for name, leaf in _items(value, key, where))
        else:  # An option's own name keeps its letter case.
            section, dot, leaf = typed.partition(".")
            yield plain_key(section) + dot + leaf, value
    for kind, section in conditional:
        inner = layer._replace(content=section)
        for name, value in dotted_values(inner, applying, only_per_method and kind != "method"):
            if name in CHOICES:
                raise BenchmarkError(f"{where}: `{name}` cannot be chosen inside a `per_` section.")
            yield name, value


def _condition(kind: str, name: str, layer: Layer) -> str:
    """The usual spelling of a name under `per_KIND`. An unknown one is refused."""
    try:
        if kind in classes.KINDS:
            return classes.locate(kind, name, layer.folder)
        if kind == "recipe":
            return catalog.find(kind, name).stem
        if plain_key(name) not in _TRACKS:
            raise unknown_name(kind, name, _TRACKS)
    except BenchmarkError as error:
        raise BenchmarkError(f"{layer.where}: {error}") from error
    return plain_key(name)


def _items(content: Any, what: str, where: str) -> list[tuple[str, Any]]:
    if not isinstance(content or {}, Mapping):
        raise BenchmarkError(f"{where}: {what} must hold lines of the form `name: value`.")
    return list((content or {}).items())
