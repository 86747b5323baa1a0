"""One reader a format, and the order in which `--data` is searched for them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmark.data.annotations import Annotations, Layout
from benchmark.data.manifest import TABLE_NAME, manifest_file
from benchmark.data.readers import albef, coco, karpathy, mdetr, unc, user_table
from benchmark.data.readers.search import Search
from benchmark.errors import BenchmarkError
from benchmark.settings import Settings

Finder = Callable[[Search], Layout | None]

_FINDERS: dict[str, list[Finder]] = {
    "coco": [
        albef.find_with_categories,
        karpathy.find,
        albef.find,
        partial(coco.find, year=2014),
        partial(coco.find, year=2017),
    ],
    "karpathy": [partial(karpathy.find, one_task=True), partial(albef.find, one_task=True)],
    **{
        name: [partial(mdetr.find, name=name), partial(unc.find, name=name)]
        for name in ("refcoco", "refcoco+", "refcocog")
    },
}


def find_layouts(settings: Settings, data: Path) -> list[Layout]:
    """Every layout that could serve, the preferred one first."""
    advice = f"`data fetch --suite {settings.suite} --data DIR` downloads a set."
    with_boxes = settings.track == "grounding"
    if settings.dataset.source == "table":
        return [user_table.layout(data, with_boxes)]
    manifest = manifest_file(settings)
    if manifest:
        if data.is_dir() and not (data / TABLE_NAME).exists():
            raise BenchmarkError(f"There is no {TABLE_NAME} in {data}. {advice}")
        table = user_table.layout(data, with_boxes)
        read = partial(_read_benchmarks_table, table, settings.dataset.source)
        return [table._replace(read=read, manifest=manifest)]
    search = Search(data)
    candidates = [find(search) for find in _FINDERS[settings.dataset.source]]
    found = [layout for layout in candidates if layout]
    if not found:
        raise BenchmarkError(
            f"No annotations for {settings.dataset.source} in {data}. {search.describe()} {advice}"
        )
    return found


def _read_benchmarks_table(table: Layout, benchmark: str) -> Annotations:
    """The reader's own advice is to mend the table, which may be a sound one of other data."""
    try:
        return table.read()
    except BenchmarkError as error:
        advice = "Move it away, or choose another --data."
        raise BenchmarkError(f"This is not the table of {benchmark}. {advice}\n{error}") from error
