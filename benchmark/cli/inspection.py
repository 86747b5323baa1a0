"""`data inspect`: a data set's counts beside the official ones, and all its faults."""

from rich import box
from rich.console import Console
from rich.table import Table

from benchmark.data import official_sizes
from benchmark.data.dataset import Dataset
from benchmark.data.loading import load_dataset
from benchmark.settings import Settings
from benchmark.utils import progress
from benchmark.utils.csv_text import csv_text
from benchmark.utils.storage import Cache

_COLUMNS = ("split", "task", "images", "queries")


def inspect(settings: Settings, for_training: bool, as_csv: bool) -> int:
    """Returns the exit status: 1 if `run` would refuse the data for its faults."""
    dataset = load_dataset(settings, Cache(settings.cache), for_training)
    rows = [(*key, *size) for key, size in dataset.sizes.items()]
    if as_csv:
        print(csv_text(_COLUMNS, rows), end="")
    else:
        _print_counts(rows, dataset, settings)
    for what, count in dataset.left_out.items():
        progress.note(f"Left out {count} {what}.")
    for fault in dataset.faults:
        progress.note(fault)
    progress.note(f"{len(dataset.faults) or 'No'} fault(s) found.")
    return int(bool(dataset.faults))


def _print_counts(
    rows: list[tuple[str, str, int, int]], dataset: Dataset, settings: Settings
) -> None:
    source = settings.dataset.source
    official = [official_sizes.expressions(source, split, task) for split, task, *_ in rows]
    table = Table(*_COLUMNS[:2], box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in (*_COLUMNS[2:], *(["official queries"] if any(official) else [])):
        table.add_column(heading, justify="right")
    for row, count in zip(rows, official, strict=True):
        table.add_row(*map(str, row), *([str(count)] if count else []))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"Layout: {dataset.layout}")
    console.print(table)
    unit = "expressions" if settings.track == "grounding" else "images"
    for split, size in dataset.annotated.items():
        expected = official_sizes.split_size(source, dataset.layout, split)
        if expected:
            verdict = "as published" if size == expected else f"the official set has {expected:,}"
            console.print(
                f"The files' {split} split has {size:,} {unit}; {verdict}.", soft_wrap=True
            )
