"""The frozen model's scores on a run's test data, to print beside the run's own."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from benchmark.config import catalog, yaml_files
from benchmark.config.resolve import resolve
from benchmark.engine.launch import Launch
from benchmark.runs.identity import code_digest
from benchmark.runs.recall import SummaryRow, summary_rows
from benchmark.settings import Settings
from benchmark.utils import progress
from benchmark.utils.storage import digest

FROZEN_METHOD = yaml_files.read(catalog.PAPER)["roles"]["frozen"]

_SAME_AS_THE_RUNS = (
    *("suite", "weights", "data", "order", "tasks", "dataset", "eval", "backbone_options"),
    *("device", "precision", "workers", "cache"),
)


def frozen_summary(settings: Settings) -> list[SummaryRow]:
    """What `run` gives for the frozen model. It is computed once, and then kept in the cache."""
    named = {name: getattr(settings, name) for name in ("suite", "backbone", "recipe")}
    frozen = resolve(named | {"method": FROZEN_METHOD})
    frozen = replace(
        frozen,
        **{name: getattr(settings, name) for name in _SAME_AS_THE_RUNS},
        model=replace(settings.model, filler_words=frozen.model.filler_words),
    )
    with tempfile.TemporaryDirectory() as folder, progress.without_notes():
        launch = Launch(frozen, Path(folder))
        name = f"frozen/{digest(launch.folder.identity, code_digest(), launch.runtime.describe())}"
        rows = launch.cache.read(name, list[SummaryRow])
        if rows is None:
            rows = summary_rows(launch.run())
            launch.cache.write(name, rows)
    return rows
