"""`report`: every table and figure of some runs, as files and on one page."""

import base64
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import jinja2
import matplotlib

from benchmark.errors import BenchmarkError, unknown_name
from benchmark.reports import frames
from benchmark.reports.charts import charts
from benchmark.reports.claims import claims_table
from benchmark.reports.comparisons import Comparison, Variant, comparisons, find_runs
from benchmark.reports.contrasts import Contrasts
from benchmark.reports.figures import STYLE, Chart, rendered
from benchmark.reports.formatting import Table
from benchmark.reports.loss_curves import loss_curves
from benchmark.reports.main_tables import main_table, side_by_side
from benchmark.reports.output import PAGE, plain_name, write_files
from benchmark.reports.qualitative import grids
from benchmark.reports.retrieved import retrieved_grids
from benchmark.reports.scores import Scores
from benchmark.reports.table_file import TableFile, read_table_file
from benchmark.reports.tables import query_tables, recall_tables
from benchmark.reports.verdict import leaders
from benchmark.runs.recall import DIRECTIONS, Key
from benchmark.utils import progress
from benchmark.utils.csv_text import csv_text

_MISSING_LETTER = r"Glyph \d+ .* missing from|Matplotlib currently does not support .* natively"
_PREAMBLE = "\\documentclass{article}\n\\usepackage{booktabs,graphicx}\n\\begin{document}\n"


@dataclass
class Section:
    """Its name begins the names of its files."""

    name: str
    title: str
    tables: list[Table] = field(default_factory=list)
    pictures: list[tuple[str, int, str]] = field(default_factory=list)  # caption, width, PNG


def write_report(
    folders: Iterable[Path],
    out: Path,
    baseline: str | None = None,
    table_files: Sequence[Path] = (),
) -> Path:
    chosen = [read_table_file(path) for path in table_files]
    runs = find_runs(folders)
    methods = {run.identity["method"] for run in runs}
    if baseline and baseline not in methods:
        raise unknown_name("baseline", baseline, methods)
    found = comparisons(runs)
    report = _Report(baseline)
    report.add_runs(runs)
    report.add_paper_tables(side_by_side(found), chosen)
    parts = sum(len(comparison.keys) for comparison in found)
    style = matplotlib.rc_context(STYLE)
    with style, _one_note_on_fonts(), progress.bar("Reporting", parts) as advance:
        for comparison in found:
            report.add_answer(comparison)
            for key in comparison.keys:
                report.add_details(comparison, key)
                advance(1)
            report.add_training(comparison)
    write_files(out, report.files | {PAGE: report.page().encode()})
    return out / PAGE


class _Report:
    def __init__(self, baseline: str | None) -> None:
        self.baseline = baseline
        self.files: dict[str, bytes] = {}
        self.answers: list[Section] = []
        self.paper_tables: list[Table] = []
        self.details: list[Section] = []

    def page(self) -> str:
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        template = jinja2.Environment(loader=loader, autoescape=True).get_template(
            "page.html.jinja"
        )
        return template.render(
            answers=self.answers, paper_tables=self.paper_tables, details=self.details
        )

    def add_runs(self, runs: Sequence[Scores]) -> None:
        frame = frames.results(runs)
        self.files["runs.csv"] = csv_text(
            list(frame.columns), frame.itertuples(index=False)
        ).encode()

    def add_paper_tables(
        self, groups: Sequence[Sequence[Comparison]], chosen: Sequence[TableFile]
    ) -> None:
        """tables.tex is a document of the user's own tables, or else of the usual ones."""
        own = [(main_table(_data_of(file, groups), file), file.label) for file in chosen]
        usual = [(main_table(group), None) for group in groups]
        for table, label in [*own, *usual]:
            table.name = plain_name(table.name)
            if any(table.name == other.name for other in self.paper_tables):
                raise BenchmarkError(f"Two tables are named {table.name}. Rename a --table file.")
            self._add_table_files(table, label)
            self.paper_tables.append(table)
        body = "\\clearpage\n".join(table.latex(label) for table, label in own or usual)
        self.files["tables.tex"] = f"{_PREAMBLE}{body}\\end{{document}}\n".encode()

    def add_answer(self, comparison: Comparison) -> None:
        tables = (leaders(comparison, key, self._baseline(comparison)) for key in comparison.keys)
        section = Section(comparison.name, comparison.title, [table for table in tables if table])
        if section.tables:
            self.answers.append(section)

    def add_details(self, comparison: Comparison, key: Key) -> None:
        split, direction = key
        title = f"{comparison.title}: {split}, {DIRECTIONS.get(direction, direction)}"
        section = Section(plain_name(f"{comparison.name}-{split}-{direction}"), title)
        section.tables += recall_tables(comparison, key)
        drawn = list(charts(comparison, key))
        if not comparison.provenance.imported:
            contrasts = Contrasts(comparison, key)
            section.tables += query_tables(comparison, contrasts, self._baseline(comparison))
            if direction == "box":
                section.tables.append(claims_table(comparison, contrasts))
                drawn += grids(comparison, key)
            if direction == "t2i":
                drawn += retrieved_grids(comparison, key)
        for table in section.tables:
            table.caption += comparison.legend
            name = f"{section.name}-{plain_name(table.name)}"
            self._add_table_files(replace(table, name=name, caption=f"{title}. {table.caption}"))
        self._add_section(section, drawn)

    def add_training(self, comparison: Comparison) -> None:
        drawn = list(loss_curves(comparison))
        if drawn:
            name = plain_name(f"{comparison.name}-training")
            self._add_section(Section(name, f"{comparison.title}: training"), drawn)

    def _baseline(self, comparison: Comparison) -> Variant:
        frozen = [variant for variant in comparison.main if not variant.learns]
        return comparison.main_variant(self.baseline or "") or (frozen or comparison.main)[0]

    def _add_table_files(self, table: Table, label: str | None = None) -> None:
        forms = {"md": table.markdown(), "csv": table.csv(), "tex": table.latex(label)}
        for suffix, text in forms.items():
            self.files[f"tables/{table.name}.{suffix}"] = text.encode()

    def _add_section(self, section: Section, drawn: Iterable[Chart]) -> None:
        for chart in drawn:
            png, pdf = rendered(chart)
            self.files[f"figures/{section.name}-{plain_name(chart.name)}.png"] = png
            self.files[f"figures/{section.name}-{plain_name(chart.name)}.pdf"] = pdf
            width = round(110 * chart.figure.get_figwidth())
            section.pictures.append((chart.caption, width, base64.b64encode(png).decode()))
        self.details.append(section)


def _data_of(file: TableFile, groups: Sequence[Sequence[Comparison]]) -> Sequence[Comparison]:
    """`suite` is a suite's name, or the name that one comparison's files begin with."""
    fitting = [
        group
        for group in groups
        if file.suite is None or any(file.suite in (c.provenance.suite, c.name) for c in group)
    ]
    if len(fitting) != 1:
        names = ", ".join(group[0].name for group in groups)
        raise BenchmarkError(f"{file.where} needs a `suite` that names one of these: {names}.")
    return fitting[0]


@contextmanager
def _one_note_on_fonts() -> Iterator[None]:
    """matplotlib warns of every letter that its font lacks, each time that it draws one."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _MISSING_LETTER)
        yield
    others = [warning for warning in caught if not re.match(_MISSING_LETTER, str(warning.message))]
    for warning in others:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    if len(others) < len(caught):
        progress.note(
            "The figures' font lacks some letters of your texts, which show as boxes there. "
            "Name a font that has them as `font.family` in a matplotlibrc file."
        )
