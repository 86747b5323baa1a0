"""A backbone's track and default settings: from its YAML file, or from an outside class."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmark.config import catalog, classes, yaml_files
from benchmark.errors import BenchmarkError

_NOT_SETTINGS = ("ignores", "extends")


class BackboneDefaults(NamedTuple):
    track: str
    layers: list[tuple[Mapping[str, Any], str]]  # settings and their source; the last one wins
    ignores: Collection[str]  # settings that have no effect on it
    lineage: list[str]  # the names under `per_backbone` that apply to it
    options: type | None


def backbone_defaults(name: str) -> BackboneDefaults:
    """An outside backbone starts from the defaults of the built-in one that it extends."""
    if classes.is_built_in("backbone", name):
        return _from_file(catalog.find("backbone", name))
    backbone = classes.backbone_class(name)
    if not hasattr(backbone, "track"):
        raise BenchmarkError(f"{name} must extend RetrievalBackbone or GroundingBackbone.")
    parents = classes.built_in_lineage("backbone", backbone)[:1]
    layers = backbone_defaults(parents[0]).layers if parents else []
    layers = [*layers, ({"track": backbone.track, **backbone.defaults}, name)]
    lineage = [name, *parents]
    return BackboneDefaults(backbone.track, layers, backbone.ignores, lineage, backbone.Options)


def _from_file(path: Path) -> BackboneDefaults:
    content = yaml_files.read(path)
    layers = backbone_defaults(content["extends"]).layers if "extends" in content else []
    settings = {key: value for key, value in content.items() if key not in _NOT_SETTINGS}
    layers = [*layers, (settings, str(path))]
    return BackboneDefaults(content["track"], layers, content.get("ignores", ()), [path.stem], None)
