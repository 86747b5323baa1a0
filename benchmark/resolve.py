"""A run's settings from their layers: method, backbone, suite, recipe, config file, flags."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from benchmark import catalog, schema, yaml_files
from benchmark.errors import BenchmarkError, unknown
from benchmark.settings import Settings
from benchmark.yaml_files import plain_key

FIELDS = schema.fields(Settings)

_SECTIONS = {name.partition(".")[0] for name in FIELDS if "." in name} | {"options"}
_PATHS = {"weights", "data", "cache", "out"}
_TRACKS = ("grounding", "retrieval")


class Layer(NamedTuple):
    content: Mapping[str, Any]
    where: str
    folder: Path  # relative paths start here

    @classmethod
    def read(cls, path: Path) -> "Layer":
        return cls(yaml_files.read(path), str(path), path.parent)


def resolve(flags: Mapping[str, Any], *files: Layer) -> Settings:
    """Settings of a run. `flags` maps dotted names to values or to their text."""
    flat = _resolve(flags, files, with_method=True)
    options = flat.pop("options")
    return msgspec.convert(schema.nest(flat) | {"options": options}, Settings)


def resolve_data(flags: Mapping[str, Any], *files: Layer) -> Settings:
    """Settings for a command that only reads data, and so needs no method."""
    return msgspec.convert(schema.nest(_resolve(flags, files, with_method=False)), Settings)


def _resolve(flags: Mapping[str, Any], files: Sequence[Layer], with_method: bool) -> dict[str, Any]:
    users = [*files, Layer(flags, "Command line", Path())]
    suite_name, suite = _find_suite(users)
    chosen = {"suite": suite_name, "method": ""}
    for key in ("method", "recipe", "backbone") if with_method else ("recipe", "backbone"):
        name = _last([suite, *users], key)[0] or {"recipe": "standard"}.get(key)
        if not name:
            raise BenchmarkError(f"Choose a --{key}: {', '.join(catalog.entries(key))}.")
        chosen[key] = catalog.find(key, name).stem
    _refuse_relabelling(files, chosen)
    backbone, recipe = (Layer.read(catalog.find(k, chosen[k])) for k in ("backbone", "recipe"))
    chosen["track"] = backbone.content["track"]

    known = dict(FIELDS)
    if with_method:
        options_class = catalog.method_class(chosen["method"]).Options
        known |= schema.fields(options_class, "options.")
    flat: dict[str, Any] = {}
    for layer in (backbone, suite, recipe, *users):
        # Backbones and recipes offer options to whichever method has them.
        optional = not with_method or layer is backbone or layer is recipe
        for name, value in _flatten(layer.content, chosen, layer.where):
            if name in known:
                flat[name] = schema.convert(name, value, known[name].kind, layer.where)
                if name in _PATHS and flat[name]:
                    flat[name] = str((layer.folder / os.path.expanduser(flat[name])).absolute())
            elif not (optional and name.startswith("options.")):
                raise BenchmarkError(f"{layer.where}: {_unknown_setting(name, known)}")
    if flat["track"] != chosen["track"]:
        raise BenchmarkError(
            f"The backbone {chosen['backbone']} does {chosen['track']}, "
            f"but the suite {suite_name} is for {flat['track']}."
        )
    if with_method:
        given = {name: flat.pop(name) for name in known.keys() - FIELDS.keys() if name in flat}
        options = options_class(**schema.nest(given).get("options", {}))
        flat["options"] = msgspec.to_builtins(options)
    return flat | chosen


def _refuse_relabelling(files: Sequence[Layer], chosen: Mapping[str, str]) -> None:
    """A run's saved config overrides all that another suite, backbone or recipe would set."""
    for layer in (layer for layer in files if layer.content.keys() >= _SECTIONS):
        for key in ("suite", "backbone", "recipe"):
            if Path(saved := _last([layer], key)[0] or chosen[key]).stem != Path(chosen[key]).stem:
                raise BenchmarkError(
                    f"{layer.where} holds every setting of the {key} {saved}, so --{key} "
                    f"{chosen[key]} would change only the name. Leave out --config."
                )


def _last(layers: list[Layer], key: str) -> tuple[str | None, Path]:
    """A top-level name from the last layer that gives it, and that layer's folder."""
    for layer in reversed(layers):
        for name, value in layer.content.items():
            if plain_key(name) == key:
                return schema.convert(key, value, str, layer.where), layer.folder
    return None, Path()


def _find_suite(users: list[Layer]) -> tuple[str, Layer]:
    name, folder = _last(users, "suite")
    if name and name.lower().endswith((".yaml", ".yml")):
        path = (folder / os.path.expanduser(name)).absolute()
        return str(path), Layer.read(path)
    path = catalog.find("suite", name or "demo")
    return path.stem, Layer.read(path)


def _flatten(content: Any, chosen: dict[str, str], where: str) -> Iterator[tuple[str, Any]]:
    """Dotted names and values. `per_method: {NAME: ...}` and its like apply last, if chosen."""
    conditional = []
    for key, value in _items(content, "A section", where):
        if key in ("per_method", "per_backbone", "per_track"):
            kind = key.removeprefix("per_")
            for name, section in _items(value, key, where):
                if name not in (valid := _TRACKS if kind == "track" else catalog.entries(kind)):
                    raise BenchmarkError(f"{where}: {unknown(kind, name, valid)}")
                if name == chosen[kind]:
                    conditional.append(section)
        elif key in _SECTIONS:
            yield from ((f"{key}.{name}", leaf) for name, leaf in _items(value, key, where))
        else:
            yield key, value
    for section in conditional:
        yield from _flatten(section, chosen, where)


def _items(content: Any, what: str, where: str) -> list[tuple[str, Any]]:
    if not isinstance(content or {}, Mapping):
        raise BenchmarkError(f"{where}: {what} must hold lines of the form `name: value`.")
    return [(plain_key(key), value) for key, value in (content or {}).items()]


def _unknown_setting(name: str, known: Mapping[str, Any]) -> BenchmarkError:
    leaf = name.rpartition(".")[2]
    if elsewhere := [other for other in known if other.rpartition(".")[2] == leaf]:
        return BenchmarkError(f"Unknown setting {name!r}. Did you mean {elsewhere[0]!r}?")
    if name.startswith("options."):
        return unknown("option of this method", leaf, (n[8:] for n in known if n not in FIELDS))
    return unknown("setting", name, [*known, *_SECTIONS])
