"""The tables for a paper: all splits and directions side by side, with the rows by family."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from benchmark.config import catalog, classes, schema, yaml_files
from benchmark.config.resolve import FIELDS
from benchmark.config.yaml_files import plain_key
from benchmark.errors import BenchmarkError, unknown_name
from benchmark.reports.columns import COSTS, RUN_COUNT, SCORES, Cost
from benchmark.reports.comparisons import Comparison, Variant, control_rows, legend_of
from benchmark.reports.families import CONTROLS
from benchmark.reports.formatting import Cell, Mean, Table
from benchmark.reports.table_file import RowChoice, TableFile
from benchmark.runs.recall import DIRECTIONS, Key

# Suites that the field prints in one table, by their names there.
_SIDE_BY_SIDE: dict[str, str] = yaml_files.read(catalog.PAPER)["side_by_side"]
_USUAL_COLUMNS = ("n", "r@1", "r@5", "r@10", "f@1")
_FEW_COLUMNS = ("n", "r@1")  # where more than two splits stand side by side
_NO_VALUE = Mean(math.nan, math.nan)


class Row(NamedTuple):
    name: str
    group: str
    variants: list[Variant | None]  # in each of the table's comparisons

    @property
    def first(self) -> Variant:
        return next(variant for variant in self.variants if variant)


def side_by_side(found: Sequence[Comparison]) -> list[list[Comparison]]:
    """The comparisons of each table."""
    tables: list[list[Comparison]] = []
    for comparison in found:
        partners = next((table for table in tables if _can_join(comparison, table)), None)
        if partners is None:
            tables.append([comparison])
        else:
            partners.append(comparison)
            partners.sort(key=lambda other: list(_SIDE_BY_SIDE).index(other.provenance.suite))
    return tables


def _can_join(comparison: Comparison, table: Sequence[Comparison]) -> bool:
    suites = [other.provenance.suite for other in [*table, comparison]]
    are_siblings = set(suites) <= _SIDE_BY_SIDE.keys() and len(set(suites)) == len(suites)
    return are_siblings and comparison.model_conditions == table[0].model_conditions


def main_table(comparisons: Sequence[Comparison], file: TableFile | None = None) -> Table:
    """Without a file: every method's main row, and those usual columns that say anything."""
    file = file or TableFile("", f"{comparisons[0].name}-main")
    rows = _chosen_rows(comparisons, file) if file.rows else _usual_rows(comparisons)
    blocks = list(_blocks(comparisons))
    chosen = file.columns or dict.fromkeys(_USUAL_COLUMNS if len(blocks) <= 2 else _FEW_COLUMNS)
    table = Table(
        name=file.name,
        caption=file.caption or _caption(comparisons),
        columns={"Method": None},
        rows=[[row.name] for row in rows],
        unranked=control_rows([row.first for row in rows]),
        groups=[row.group for row in rows],
    )
    spans = {}

    def add(heading: str, best: Any, cells: Sequence[Cell], span: str = "") -> None:
        if _says_nothing(cells, zeros_too=not file.columns):
            return
        name = f"{span} {heading}".strip()
        if name in table.columns:
            raise BenchmarkError(f"{file.where}: two columns are headed {heading!r}.")
        table.columns[name] = best
        spans[name] = span
        for listed, cell in zip(table.rows, cells, strict=True):
            listed.append(cell)

    # The scores stand together where the first of them is listed.
    scores = [name for name in chosen if name in SCORES]
    for name in chosen:
        if name not in SCORES:
            cost = (COSTS | RUN_COUNT)[name]
            add(chosen[name] or cost.heading, None, [_least_cost(cost, row) for row in rows])
        elif name == scores[0]:
            for place, key, span in blocks:
                for own in scores:
                    variants = (row.variants[place] for row in rows)
                    cells = [SCORES[own].value(v, key) if v else _NO_VALUE for v in variants]
                    add(chosen[own] or SCORES[own].heading, SCORES[own].best, cells, span)
    table.spans = {name: span for name, span in spans.items() if span}
    # Under the user's own caption too, since a mark without its meaning hides an advantage.
    table.caption += legend_of(variant for row in rows for variant in row.variants if variant)
    return table


def _least_cost(cost: Cost, row: Row) -> Cell:
    """Of suites side by side, the one with the fewest runs speaks, so that n overstates nothing."""
    return cost.value(min(filter(None, row.variants), key=lambda variant: len(variant.runs)))


def _says_nothing(cells: Sequence[Cell], zeros_too: bool) -> bool:
    if not all(isinstance(cell, Mean) for cell in cells):
        return False
    means = [cell.mean for cell in cells if isinstance(cell, Mean) and not math.isnan(cell.mean)]
    return not any(round(mean, 1) for mean in means) if zeros_too else not means


def _blocks(comparisons: Sequence[Comparison]) -> Iterator[tuple[int, Key, str]]:
    """Each block of columns: its comparison's place, its split and direction, and its heading."""
    for place, comparison in enumerate(comparisons):
        splits, directions = map(set, zip(*comparison.keys, strict=True))
        for split, direction in comparison.keys:
            words = []
            if len(comparisons) > 1:
                words.append(_SIDE_BY_SIDE[comparison.provenance.suite])
            if len(splits) > 1 or len(comparisons) > 1:
                words.append(split)
            if len(directions) > 1:
                named = DIRECTIONS.get(direction, direction)
                words.append(named if words else named.capitalize())
            yield place, (split, direction), " ".join(words)


def _caption(comparisons: Sequence[Comparison]) -> str:
    titles = "; ".join(comparison.title for comparison in comparisons)
    return f"{titles}. Final recall (R) and forgetting (F): mean ± standard deviation over n runs."


def _usual_rows(comparisons: Sequence[Comparison]) -> list[Row]:
    def told_apart(comparison: Comparison) -> dict[tuple[str, str], Variant]:
        return {(variant.method, variant.label): variant for variant in comparison.main}

    by_comparison = list(map(told_apart, comparisons))
    distinct = {name: variant for own in by_comparison for name, variant in own.items()}
    ordered = sorted(distinct.values(), key=lambda variant: variant.position)
    family_sizes = Counter(variant.family for variant in ordered)
    has_families = max(family_sizes.values()) > 1 or CONTROLS in family_sizes
    return [
        Row(
            variant.label,
            variant.family if has_families else "",
            [own.get((variant.method, variant.label)) for own in by_comparison],
        )
        for variant in ordered
    ]


def _chosen_rows(comparisons: Sequence[Comparison], file: TableFile) -> list[Row]:
    rows = []
    for choice in file.rows or ():
        variants = [_variant(comparison, choice, file.where) for comparison in comparisons]
        if not any(variants):
            methods = {variant.method for c in comparisons for variant in c.variants}
            fault = unknown_name("method among these runs", choice.method, methods)
            raise BenchmarkError(f"{file.where}: {fault}")
        row = Row("", choice.group, variants)
        # A name of the user's still carries the marks, which every table must show.
        name = row.first.marked(choice.name) if choice.name else row.first.label
        rows.append(row._replace(name=name))
    return rows


def _variant(comparison: Comparison, choice: RowChoice, where: str) -> Variant | None:
    """Of those that have the chosen settings, the one with the fewest other changes."""
    method = plain_key(classes.short_name(choice.method))
    own = [variant for variant in comparison.variants if plain_key(variant.method) == method]
    if not own:
        return None
    fitting = [v for v in own if all(_has(v, *pair, where) for pair in choice.settings.items())]

    def other_changes(variant: Variant) -> int:
        return len(set(map(plain_key, variant.changes)) - choice.settings.keys())

    plainest = [v for v in fitting if other_changes(v) == min(map(other_changes, fitting))]
    if len(plainest) != 1:
        fault = "fits several" if plainest else "has settings that fit none"
        labels = "; ".join(variant.label for variant in plainest or own)
        raise BenchmarkError(f"{where}: the row of {choice.method} {fault} of: {labels}.")
    return plainest[0]


def _has(variant: Variant, name: str, typed: Any, where: str) -> bool:
    identity = {plain_key(key): value for key, value in variant.runs[0].identity.items()}
    if name == "source":
        return (variant.source or "").startswith(str(typed))
    settings = {plain_key(key) for key in variant.settings}
    if name not in settings:
        raise BenchmarkError(
            f"{where}: {unknown_name(f'setting of {variant.method}', name, settings)}"
        )
    value = identity[name]
    # An option's own type is in the method's code, which a report never loads.
    kind = FIELDS[name].kind if name in FIELDS else type(value)
    return bool(schema.convert(name, typed, kind, where) == value)
