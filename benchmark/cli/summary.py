"""The table that a run prints."""

import math
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from benchmark.errors import first_few
from benchmark.runs.recall import KS, SummaryRow, summary_rows
from benchmark.runs.results import ONE_PHOTO, Results


def print_summary(results: Results, frozen: Sequence[SummaryRow] | None) -> None:
    """`frozen` are the frozen model's scores, without which a collapse would go unnoticed."""
    about = results.provenance
    table = Table(
        "split", "direction", "", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    for heading in [f"R@{k}" for k in KS] + [f"F@{k}" for k in KS]:
        table.add_column(heading, justify="right")
    own = summary_rows(results)
    for key in results.queries:
        for name, summary in {"this run": own, "zero-shot": frozen or []}.items():
            rows = [row for row in summary if (row.split, row.direction) == key]
            values = [row.final for row in rows] + [row.forgetting for row in rows]
            if values:
                table.add_row(*key, name, *("-" if math.isnan(v) else f"{v:z.2f}" for v in values))
    console = Console(markup=False, highlight=False, emoji=False)
    generated = " (generated data)" if about.generated_data else ""
    lines = [
        f"{about.label} on {about.suite}{generated}, {about.recipe} recipe",
        f"Mean percentages after {len(results.tasks)} task(s); F is forgetting.",
    ]
    if about.untrainable_tasks:
        lines.append(f"{ONE_PHOTO}: {first_few(about.untrainable_tasks)}.")
    console.print("\n".join(lines), soft_wrap=True)
    console.print(table)
    console.print(f"Files: {results.folder}", soft_wrap=True)
