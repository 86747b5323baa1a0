"""The paper's grid, and what it needs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchmark.config import catalog, yaml_files
from benchmark.config.classes import method_class
from benchmark.config.layer import Layer, last_named
from benchmark.config.resolve import resolve, resolve_data
from benchmark.data import official_sizes
from benchmark.data.examples import SUPER_CATEGORIES, TRAIN
from benchmark.data.manifest import manifest_file
from benchmark.data.scenes import MOST_SCENES
from benchmark.errors import BenchmarkError
from benchmark.settings import Settings
from benchmark.sweeps.grid import Job, distinct, expand, job

_SEEDS = 3
_TWIN = "-retrieval"
_CAPTIONS_PER_IMAGE = 5


def paper_jobs(
    flags: Mapping[str, Any], files: Sequence[Layer], seeds: int | None, uncapped: bool
) -> list[Job]:
    """Each experiment of paper.yaml, on each of its suites and with each seed."""
    plan = yaml_files.read(catalog.PAPER)
    where = str(catalog.PAPER)
    jobs = []
    for position, suite in enumerate(_suites(plan, flags, files)):
        suite_flags = {**flags, "suite": suite}
        data = resolve_data(suite_flags, *files)
        is_grounding = data.track == "grounding"
        common = dict(plan["common"])
        if is_grounding and data.dataset.source != "scenes" and not uncapped:
            common |= plan["caps"]
        layers = [Layer(common, where, catalog.PACKAGE), *files]

        experiments = list(plan[data.track])
        if is_grounding and position == 0:
            experiments += plan["ablations"]
        seed_count = seeds or (1 if data.dataset.smoke_test else _SEEDS)
        seed_values = list(range(data.seed, data.seed + seed_count))
        grids = [{"suite": suite, **grid, "seed": seed_values} for grid in experiments]
        for point in expand(grids, where):
            jobs.append(job(point, resolve(suite_flags | point, *layers, shared=True)))
    return distinct(jobs)


def _suites(plan: Mapping[str, Any], flags: Mapping[str, Any], files: Sequence[Layer]) -> list[str]:
    """The paper's, or else the one that the user names with its twin of the other track."""
    users = [*files, Layer.of_flags(flags)]
    if last_named(users, "method")[0]:
        raise BenchmarkError("The paper's grid chooses its methods. For others, use `sweep`.")
    if not last_named(users, "suite")[0]:
        return [*plan["suites"]["grounding"], *plan["suites"]["retrieval"]]
    chosen = resolve_data(flags, *files).suite
    stem = chosen.removesuffix(_TWIN)
    twins = [name for name in catalog.entries("suite") if name.removesuffix(_TWIN) == stem]
    return twins or [chosen]


def needs(jobs: Sequence[Job]) -> Iterator[str]:
    """For each suite: its data, its weights, and how much it trains."""
    for suite in dict.fromkeys(settings.suite for _, settings in jobs):
        runs = [settings for _, settings in jobs if settings.suite == suite]
        first = runs[0]
        samples = [_samples(s) for s in runs if method_class(s.method).trains]
        data = first.data or f"to be given with --data (`data fetch --suite {suite}`)"
        yield f"{suite}: {len(runs)} runs"
        yield f"  data: {'generated' if first.dataset.source == 'scenes' else data}"
        yield f"  weights: {first.weights or first.model.architecture}"
        if all(samples):
            yield f"  training samples: up to about {max(samples):,} a run, {sum(samples):,} in all"


def _samples(settings: Settings) -> int:
    """From the caps and official sizes alone, since the data need not be here yet; 0 if unknown."""
    dataset = settings.dataset
    tasks = len((dataset.task_names or SUPER_CATEGORIES)[: settings.tasks])
    if dataset.source == "scenes":
        return settings.epochs * tasks * (dataset.train_cap or MOST_SCENES)
    if dataset.source == "table" or manifest_file(settings):
        return 0
    whole = official_sizes.split_size(dataset.source, "Karpathy", TRAIN) or 0
    texts = _CAPTIONS_PER_IMAGE if settings.track == "retrieval" else 1
    return settings.epochs * texts * min(whole, tasks * (dataset.train_cap or whole))
