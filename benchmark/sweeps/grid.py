"""A YAML grid, expanded into the settings of its runs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmark.config.classes import short_name
from benchmark.config.layer import Layer
from benchmark.config.resolve import resolve
from benchmark.config.schema import flatten
from benchmark.config.yaml_files import plain_key
from benchmark.errors import BenchmarkError
from benchmark.settings import Settings
from benchmark.utils.storage import digest

MOST_RUNS = 10_000


class Job(NamedTuple):
    name: str  # the flags that tell it from the others
    settings: Settings


def read_sweep(path: Path, flags: Mapping[str, Any]) -> list[Job]:
    """The file holds ordinary settings and a `grid`, or a list of them. Flags override both."""
    layer = Layer.read(path)
    common = {plain_key(name): value for name, value in layer.content.items()}
    grids = common.pop("grid", None)
    if not grids:
        raise BenchmarkError(f"{path} needs a `grid`, such as `grid: {{seed: [0, 1, 2]}}`.")
    points = list(expand(grids if isinstance(grids, list) else [grids], str(path)))
    jobs = []
    for point in points:
        config = [Layer.read(path.parent / str(point[name])) for name in point if _is_config(name)]
        own = {name: value for name, value in point.items() if not _is_config(name)}
        layers = layer._replace(content=common), *config, layer._replace(content=own)
        shown = {"method": None} | own if config else own
        jobs.append(job(shown, resolve(flags, *layers, shared=True)))
    return distinct(jobs)


def _is_config(name: str) -> bool:
    return plain_key(name) == "config"


def expand(grids: Sequence[Any], where: str) -> Iterator[dict[str, Any]]:
    """Every combination of each grid's values."""
    axes = [dict(read_axes(grid, where)) for grid in grids]
    if sum(math.prod(map(len, grid.values())) for grid in axes) > MOST_RUNS:
        raise BenchmarkError(f"{where} is over the limit of {MOST_RUNS:,} runs.")
    for grid in axes:
        for values in itertools.product(*grid.values()):
            yield dict(zip(grid, values, strict=True))


def read_axes(grid: Any, where: str, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Each setting's dotted name, with its values."""
    if not isinstance(grid, Mapping):
        raise BenchmarkError(f"{where}: a grid must hold lines of the form `setting: [values]`.")
    for name, values in grid.items():
        if isinstance(values, Mapping) and not prefix:
            yield from read_axes(values, where, f"{name}.")
        elif values == []:
            raise BenchmarkError(f"{where}: the grid gives {prefix}{name} no value.")
        else:
            yield prefix + name, values if isinstance(values, list) else [values]


def job(point: Mapping[str, Any], settings: Settings) -> Job:
    if settings.out:
        raise BenchmarkError("A grid names its runs' folders itself. Use the command's --out.")
    # A flag may have overridden the grid's value, so the name is taken from the settings.
    values = flatten(settings) | {"method": short_name(settings.method)}
    by_plain_name = {plain_key(name): name for name in values}
    names = [by_plain_name[plain_key(name)] for name in point if plain_key(name) in by_plain_name]
    return Job(" ".join(f"--{name} {values[name]}" for name in names), settings)


def distinct(jobs: Sequence[Job]) -> list[Job]:
    first: dict[str, Job] = {}
    for candidate in jobs:
        first.setdefault(digest(candidate.settings), candidate)
    return list(first.values())
