"""A run's settings from their layers: backbone, method, suite, recipe, config file, flags."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from benchmark.config import catalog, classes, schema
from benchmark.config.backbone_defaults import backbone_defaults
from benchmark.config.ignored import TOLERATED, ignored_settings
from benchmark.config.layer import CHOICES, SECTIONS, Layer, dotted_values, last_named
from benchmark.config.yaml_files import plain_key
from benchmark.errors import BenchmarkError, unknown_name
from benchmark.settings import Settings

FIELDS = schema.fields(Settings)

_ROUTER_OPTION = "router_options."
_PATHS = {"weights", "data", "cache", "out", "trained", "model.tokenizer", "train.reference"}
_BASE_RECIPE = "standard"


def resolve(flags: Mapping[str, Any], *files: Layer, shared: bool = False) -> Settings:
    """Settings of a run. `flags` maps dotted names to values or to their text.

    A setting that has no effect keeps its usual value. As a flag it is refused, unless the flags
    are `shared` by several runs.
    """
    layers = _Layers(flags, files, with_method=True)
    settings = layers.settings(layers.values)
    chosen = schema.flatten(settings)
    usual = schema.flatten(layers.settings(layers.built_in_values))
    without_flags = schema.flatten(layers.settings(layers.values_before_flags))
    ignored = ignored_settings(settings, layers.method)
    for name, reason in ignored.items():
        if chosen[name] != without_flags.get(name) and not shared and name not in TOLERATED:
            raise BenchmarkError(f"--{name} has no effect {reason}. Leave it out.")
    effective = {name: value for name, value in layers.values.items() if name not in ignored}
    return layers.settings(effective | {name: usual[name] for name in ignored if name in usual})


def resolve_data(flags: Mapping[str, Any], *files: Layer) -> Settings:
    """Settings for a command that only reads data, and so needs no method."""
    layers = _Layers(flags, files, with_method=False)
    return layers.settings(layers.values)


class _Layers:
    """The values that all layers give, by dotted name, and those that only some of them give."""

    def __init__(self, flags: Mapping[str, Any], files: Sequence[Layer], with_method: bool) -> None:
        users = [*files, Layer.of_flags(flags)]
        suite_name, suite = _find_suite(users)
        self.chosen = {"suite": suite_name} | _choose(suite, users, with_method)
        _refuse_relabelling(files, self.chosen)
        self.base = Layer.read(catalog.find("recipe", _BASE_RECIPE))
        self.recipe = Layer.read(catalog.find("recipe", self.chosen["recipe"]))
        self.suite = suite
        self.is_built_in_suite = suite_name in catalog.entries("suite")
        backbone = backbone_defaults(self.chosen["backbone"])
        self.backbone = [Layer(content, where, Path()) for content, where in backbone.layers]
        self.backbone_lineage = backbone.lineage
        self.backbone_options = backbone.options
        self.chosen["track"] = backbone.track

        self.known = dict(FIELDS)
        if backbone.options:
            self.known |= schema.fields(backbone.options, "backbone_options.")
        self.method: Any = None
        self.lineage: list[str] = []
        defaults = []
        if with_method:
            self.method = classes.method_class(self.chosen["method"])
            self.known |= schema.fields(self.method.Options, "options.")
            self.lineage = classes.built_in_lineage("method", self.method)
            defaults = [Layer(self.method.defaults, self.chosen["method"], Path())]

        self.values: dict[str, Any] = {}
        self.built_in_values: dict[str, Any] = {}
        self._naming_router: dict[str, Any] = {}  # the values of the last layer that did
        recipe = [] if self.recipe == self.base else [self.recipe]
        for layer in [self.base, *self.backbone, *defaults, suite, *recipe, *users]:
            self.values_before_flags = dict(self.values)  # The flags come last.
            given = self._read(layer)
            if layer.is_saved_config:  # What it lacks came later, and must stay as that run had it.
                self.values = dict(given)
                self.built_in_values = dict(given)
                self._naming_router = given
                continue
            if given and any(layer is method_layer for method_layer in defaults):
                given |= self._tuned_for_backbone(given)
            if "router" in given:
                self._forget_router_options(given)
            self.values |= given
            is_users = any(layer is user_layer for user_layer in users)
            is_users_suite = layer is suite and not self.is_built_in_suite
            if not (is_users or is_users_suite):
                self.built_in_values |= given
        if self.values["track"] != self.chosen["track"]:
            raise BenchmarkError(
                f"The backbone {self.chosen['backbone']} does {self.chosen['track']}, "
                f"but the suite {suite_name} is for {self.values['track']}."
            )

    def _tuned_for_backbone(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The backbone's values in place of a method's defaults, where it names that method.

        A subclass with defaults of its own is not held to what was tuned for its parent.
        """
        methods = [
            name
            for name in self.lineage
            if classes.method_class(name).defaults is self.method.defaults
        ]
        tuned: dict[str, Any] = {}
        for layer in self.backbone:
            tuned |= self._read(layer, only_for=methods)
        return {name: value for name, value in tuned.items() if name in defaults}

    def _forget_router_options(self, given: dict[str, Any]) -> None:
        """Options beside one router's name are not for another that a later layer names."""
        if given["router"] != self._naming_router.get("router"):
            for name in self._naming_router:
                if name.startswith(_ROUTER_OPTION):
                    self.values.pop(name, None)
                    self.built_in_values.pop(name, None)
        self._naming_router = given

    def _read(self, layer: Layer, only_for: Sequence[str] | None = None) -> dict[str, Any]:
        """The layer's typed values that apply to this run, by dotted name.

        `only_for` narrows them to those under `per_method`, for these built-in methods.
        """
        # A subclass needs the learning rate that the backbone has for its parent, wherever it lies.
        is_backbones = any(layer is backbone_layer for backbone_layer in self.backbone)
        lineage = self.lineage if is_backbones else self.lineage[:1]
        applying = set(self.chosen.items())
        applying |= {("method", name) for name in (lineage if only_for is None else only_for)}
        applying |= {("backbone", name) for name in self.backbone_lineage}
        # Backbones, recipes and built-in suites offer options to whichever method has them.
        is_our_suite = layer is self.suite and self.is_built_in_suite
        offers_options = self.method is None or is_backbones or layer is self.recipe or is_our_suite
        by_plain_name = {plain_key(name): name for name in self.known}
        given = {}
        for typed, value in dotted_values(layer, applying, only_per_method=only_for is not None):
            name = typed if typed in self.known else by_plain_name.get(plain_key(typed))
            if name:
                value = schema.convert(name, value, self.known[name].kind, layer.where)
                given[name] = _located(name, value, layer.folder)
                if name == "router":
                    given[name] = _locate("router", value, layer, trusted=layer is not self.suite)
            elif typed.startswith(_ROUTER_OPTION):  # A later layer may still choose the router.
                given[typed] = value
            elif not (offers_options and typed.startswith("options.")):
                raise BenchmarkError(
                    f"{layer.where}: {_unknown_setting(plain_key(typed), self.known)}"
                )
        return given

    def settings(self, values: Mapping[str, Any]) -> Settings:
        """Options are listed in full, with their defaults."""
        nested = schema.nest({**values, **self.chosen})
        if self.backbone_options:
            options = self.backbone_options(**nested.get("backbone_options", {}))
            nested["backbone_options"] = msgspec.to_builtins(options)
        if self.method:
            options = self.method.Options(**nested.get("options", {}))
            nested["options"] = msgspec.to_builtins(options)
        settings = msgspec.convert(nested, Settings)
        if not (self.method and self.method.is_routed()):
            return settings
        router_options = _router_options(settings.router, settings.router_options)
        return replace(settings, router_options=router_options)


def _router_options(router: str, given: Mapping[str, Any]) -> dict[str, Any]:
    options = classes.router_class(router).Options
    known = schema.fields(options)
    by_plain_name = {plain_key(name): name for name in known}
    values = {}
    for typed, value in given.items():
        if plain_key(typed) not in by_plain_name:
            raise unknown_name(f"option of the router {classes.short_name(router)}", typed, known)
        name = by_plain_name[plain_key(typed)]
        values[name] = schema.convert(_ROUTER_OPTION + name, value, known[name].kind, router)
    return dict(msgspec.to_builtins(options(**values)))


def _locate(kind: str, name: str, layer: Layer, trusted: bool) -> str:
    """A suite file travels with data, so it is not trusted to name outside code."""
    return classes.locate(kind, name, layer.folder) if trusted else catalog.find(kind, name).stem


def _choose(suite: Layer, users: Sequence[Layer], with_method: bool) -> dict[str, str]:
    """The names of the method, the recipe and the backbone."""

    def chosen(kind: str) -> str:
        name, layer = last_named([suite, *users], kind)
        if not (name and layer):
            raise BenchmarkError(f"Choose a --{kind}: {', '.join(catalog.entries(kind))}.")
        return _locate(kind, name, layer, trusted=layer is not suite)

    method = chosen("method") if with_method else ""
    recipe = catalog.find("recipe", last_named([suite, *users], "recipe")[0] or _BASE_RECIPE).stem
    return {"method": method, "recipe": recipe, "backbone": chosen("backbone")}


def _located(name: str, value: Any, folder: Path) -> Any:
    """A path becomes absolute. A tokenizer that is no local path is a name on the hub."""
    if name == "eval.retention":
        suites = catalog.entries("suite")
        return [entry if entry in suites else _located("data", entry, folder) for entry in value]
    if name not in _PATHS or not value:
        return value
    path = (folder / os.path.expanduser(value)).absolute()
    return value if name == "model.tokenizer" and not path.exists() else str(path)


def _refuse_relabelling(files: Sequence[Layer], chosen: Mapping[str, str]) -> None:
    """A saved config overrides all that another method, suite, backbone or recipe would set."""
    for layer in (layer for layer in files if layer.is_saved_config):
        for key in filter(chosen.get, CHOICES):
            saved = last_named([layer], key)[0] or chosen[key]
            if Path(saved).stem != Path(chosen[key]).stem:
                raise BenchmarkError(
                    f"{layer.where} holds every setting of the {key} {saved}, so --{key} "
                    f"{chosen[key]} would change only the name. Leave out --config."
                )


def _find_suite(users: list[Layer]) -> tuple[str, Layer]:
    """The suite's name, which is a path unless it is built in, and its settings."""
    name, layer = last_named(users, "suite")
    if name and layer and name.lower().endswith((".yaml", ".yml")):
        path = (layer.folder / os.path.expanduser(name)).absolute()
        return str(path), Layer.read(path)
    path = catalog.find("suite", name or "demo")
    return path.stem, Layer.read(path)


def _unknown_setting(name: str, known: Mapping[str, Any]) -> BenchmarkError:
    leaf = name.rpartition(".")[2]
    elsewhere = [other for other in known if other.rpartition(".")[2] == leaf]
    if elsewhere:
        return BenchmarkError(f"Unknown setting {name!r}. Did you mean {elsewhere[0]!r}?")
    for prefix, owner in {"options.": "method", "backbone_options.": "backbone"}.items():
        if name.startswith(prefix):
            options = [other.removeprefix(prefix) for other in known if other.startswith(prefix)]
            return unknown_name(f"option of this {owner}", leaf, options)
    return unknown_name("setting", name, [*known, *SECTIONS])
