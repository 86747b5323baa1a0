"""The table that a run prints."""

import itertools
import math

from rich import box
from rich.console import Console
from rich.table import Table

from benchmark.runs.results import Results
from benchmark.runs.tables import KS, summary_rows


def print_summary(results: Results) -> None:
    about = results.provenance
    generated = " (generated data)" if about.generated_data else ""
    table = Table("split", "direction", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in [f"R@{k}" for k in KS] + [f"F@{k}" for k in KS]:
        table.add_column(heading, justify="right")
    for key, group in itertools.groupby(summary_rows(results), key=lambda row: row[:2]):
        rows = list(group)
        values = [row.final for row in rows] + [row.forgetting for row in rows]
        table.add_row(*key, *("-" if math.isnan(value) else f"{value:z.2f}" for value in values))
    console = Console(markup=False, highlight=False, emoji=False)
    title = f"{about.label} on {about.suite}{generated}, {about.recipe} recipe"
    console.print(
        f"{title}\nMean percentages after {len(results.tasks)} task(s); F is forgetting.",
        soft_wrap=True,
    )
    console.print(table)
    console.print(f"Files: {results.folder}", soft_wrap=True)
