"""A run's settings from their layers: backbone, method, suite, recipe, config file, flags."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec

from benchmark import catalog, method_source, schema, yaml_files
from benchmark.errors import BenchmarkError, unknown
from benchmark.settings import ROUTING, Settings, TrackName
from benchmark.yaml_files import plain_key

FIELDS = schema.fields(Settings)

_SECTIONS = {name.partition(".")[0] for name in FIELDS if "." in name} | {"options"}
_PATHS = {"weights", "data", "cache", "out", "trained", "model.tokenizer"}
_TRACKS = get_args(TrackName)
_CHOICES = ("method", "suite", "backbone", "recipe")  # These decide what the layers are.
_CONDITIONS = ("per_method", "per_backbone", "per_track", "per_recipe")
_BASE_RECIPE = "standard"
# Every config.yaml that a run has written holds these, and hardly a file that a person writes.
_ALWAYS_SAVED = {*_SECTIONS, *_CHOICES, "track", "weights", "data", "router", "order", "tasks"}


class Layer(NamedTuple):
    content: Mapping[str, Any]
    where: str
    folder: Path  # relative paths start here

    @classmethod
    def read(cls, path: Path) -> "Layer":
        return cls(yaml_files.read(path), str(path), path.parent)

    @property
    def is_saved_config(self) -> bool:
        return self.content.keys() >= _ALWAYS_SAVED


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
    name, folder = last_named(users, "method")
    if name and with_method:  # A suite file travels with data, so it can name only a built-in.
        chosen["method"] = method_source.locate(name, folder)
    for key in ["method"] * (with_method and not name) + ["recipe", "backbone"]:
        name = last_named([suite, *users], key)[0] or {"recipe": _BASE_RECIPE}.get(key)
        if not name:
            raise BenchmarkError(f"Choose a --{key}: {', '.join(catalog.entries(key))}.")
        chosen[key] = catalog.find(key, name).stem
    _refuse_relabelling(files, chosen)
    backbone, recipe = (Layer.read(catalog.find(k, chosen[k])) for k in ("backbone", "recipe"))
    chosen["track"] = backbone.content["track"]

    known = dict(FIELDS)
    base = Layer.read(catalog.find("recipe", _BASE_RECIPE))
    layers = [base, backbone, suite, *([] if recipe == base else [recipe]), *users]
    applying = set(chosen.items())
    lineage: list[str] = []
    if with_method:
        method = method_source.method_class(chosen["method"])
        known |= schema.fields(method.Options, "options.")
        lineage = method_source.built_in_lineage(method)
        applying |= {("method", name) for name in lineage[:1]}
        layers.insert(2, Layer(method.defaults, chosen["method"], Path()))
    flat: dict[str, Any] = {}
    for layer in layers:
        if layer.is_saved_config:  # What it lacks came later, and must stay as it was for that run.
            flat.clear()
        # Backbones and recipes offer options to whichever method has them.
        optional = not with_method or layer is backbone or layer is recipe
        # A subclass needs the learning rate that the backbone has for its parent, wherever it lies.
        inherited = {("method", name) for name in lineage if layer is backbone}
        for name, value in _flatten(layer, applying | inherited):
            if name in known:
                flat[name] = schema.convert(name, value, known[name].kind, layer.where)
                if name in _PATHS and flat[name]:
                    path = (layer.folder / os.path.expanduser(flat[name])).absolute()
                    if name != "model.tokenizer" or path.exists():  # or else it is a hub's name
                        flat[name] = str(path)
            elif not (optional and name.startswith("options.")):
                raise BenchmarkError(f"{layer.where}: {_unknown_setting(name, known)}")
    if flat["track"] != chosen["track"]:
        raise BenchmarkError(
            f"The backbone {chosen['backbone']} does {chosen['track']}, "
            f"but the suite {suite_name} is for {flat['track']}."
        )
    if with_method:
        given = {name: flat.pop(name) for name in known.keys() - FIELDS.keys() if name in flat}
        flat["options"] = msgspec.to_builtins(
            method.Options(**schema.nest(given).get("options", {}))
        )
        _settle_routing(flat, method.is_routed())
    return flat | chosen


def _settle_routing(flat: dict[str, Any], is_routed: bool) -> None:
    if "router" in flat:
        flat["router"] = catalog.find("router", flat["router"]).stem
    if flat["track"] == "retrieval" and flat.get("route_by", "image") != "image":
        raise BenchmarkError("--route_by is for grounding: an image and a caption route apart.")
    if not is_routed:  # Runs that differ in these alone are then one run.
        for name in ROUTING:
            flat.pop(name, None)


def _refuse_relabelling(files: Sequence[Layer], chosen: Mapping[str, str]) -> None:
    """A saved config overrides all that another method, suite, backbone or recipe would set."""
    for layer in (layer for layer in files if layer.is_saved_config):
        for key in filter(chosen.get, _CHOICES):
            saved = last_named([layer], key)[0] or chosen[key]
            if Path(saved).stem != Path(chosen[key]).stem:
                raise BenchmarkError(
                    f"{layer.where} holds every setting of the {key} {saved}, so --{key} "
                    f"{chosen[key]} would change only the name. Leave out --config."
                )


def last_named(layers: Sequence[Layer], key: str) -> tuple[str | None, Path]:
    """A top-level name from the last layer that gives it, and that layer's folder."""
    for layer in reversed(layers):
        for name, value in layer.content.items():
            if plain_key(name) == key:
                return schema.convert(key, value, str, layer.where), layer.folder
    return None, Path()


def _find_suite(users: list[Layer]) -> tuple[str, Layer]:
    name, folder = last_named(users, "suite")
    if name and name.lower().endswith((".yaml", ".yml")):
        path = (folder / os.path.expanduser(name)).absolute()
        return str(path), Layer.read(path)
    path = catalog.find("suite", name or "demo")
    return path.stem, Layer.read(path)


def _flatten(layer: Layer, applying: set[tuple[str, str]]) -> Iterator[tuple[str, Any]]:
    """Dotted names and values. `per_method: {NAME: ...}` and its like apply last, if chosen."""
    conditional, where = [], layer.where
    for key, value in _items(layer.content, "A section", where):
        if key in _CONDITIONS:
            kind = key.removeprefix("per_")
            for name, section in _items(value, key, where, as_key=str):
                if (kind, _condition(kind, name, layer)) in applying:
                    conditional.append(section)
        elif key in _SECTIONS:
            yield from ((f"{key}.{name}", leaf) for name, leaf in _items(value, key, where))
        else:
            yield key, value
    for section in conditional:
        for name, value in _flatten(layer._replace(content=section), applying):
            if name in _CHOICES:
                raise BenchmarkError(f"{where}: `{name}` cannot be chosen inside a `per_` section.")
            yield name, value


def _condition(kind: str, name: str, layer: Layer) -> str:
    try:
        if kind == "method":
            return method_source.locate(name, layer.folder)
        if kind in ("backbone", "recipe"):
            return catalog.find(kind, name).stem
        if plain_key(name) not in _TRACKS:
            raise unknown(kind, name, _TRACKS)
    except BenchmarkError as error:
        raise BenchmarkError(f"{layer.where}: {error}") from error
    return plain_key(name)


def _items(
    content: Any, what: str, where: str, as_key: Callable[[str], str] = plain_key
) -> list[tuple[str, Any]]:
    if not isinstance(content or {}, Mapping):
        raise BenchmarkError(f"{where}: {what} must hold lines of the form `name: value`.")
    return [(as_key(key), value) for key, value in (content or {}).items()]


def _unknown_setting(name: str, known: Mapping[str, Any]) -> BenchmarkError:
    leaf = name.rpartition(".")[2]
    if elsewhere := [other for other in known if other.rpartition(".")[2] == leaf]:
        return BenchmarkError(f"Unknown setting {name!r}. Did you mean {elsewhere[0]!r}?")
    if name.startswith("options."):
        return unknown("option of this method", leaf, (n[8:] for n in known if n not in FIELDS))
    return unknown("setting", name, [*known, *_SECTIONS])
