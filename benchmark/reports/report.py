"""`report`: every table and figure of some runs, as files and on one page."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import jinja2
import matplotlib

from benchmark.errors import unknown_name
from benchmark.reports.charts import Chart, charts
from benchmark.reports.claims import claims_table
from benchmark.reports.comparisons import Comparison, comparisons, find_runs
from benchmark.reports.contrasts import Contrasts
from benchmark.reports.formatting import Table
from benchmark.reports.output import PAGE, write_files
from benchmark.reports.qualitative import grids
from benchmark.reports.tables import query_tables, recall_tables
from benchmark.runs.recall import Key
from benchmark.utils import progress

_DIRECTIONS = {"box": "grounding", "i2t": "image to text", "t2i": "text to image"}
_DPI = 170
_MISSING_LETTER = r"Glyph \d+ .* missing from|Matplotlib currently does not support .* natively"


@dataclass
class Section:
    name: str
    title: str
    tables: list[Table] = field(default_factory=list)
    pictures: list[tuple[str, int, str]] = field(default_factory=list)  # caption, width, PNG


def write_report(folders: Iterable[Path], out: Path, baseline: str | None = None) -> Path:
    runs = find_runs(folders)
    methods = {run.identity["method"] for run in runs}
    if baseline and baseline not in methods:
        raise unknown_name("baseline", baseline, methods)
    parts = [(comparison, key) for comparison in comparisons(runs) for key in comparison.keys]
    sections = []
    files: dict[str, bytes] = {}
    style = matplotlib.rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            "font.size": 9,
            "axes.titlesize": 9,
            "pdf.fonttype": 42,
        }
    )
    with style, _one_note_on_fonts(), progress.bar("Reporting", len(parts)) as advance:
        for comparison, key in parts:
            sections.append(_section(comparison, key, baseline, files))
            advance(1)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    page = environment.get_template("page.html.jinja").render(sections=sections)
    write_files(out, files | {PAGE: page.encode()})
    return out / PAGE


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


def _plain(name: str) -> str:
    """Safe as part of a file's name."""
    return "".join(c if c.isalnum() or c in "+-_" else "-" for c in name)


def _section(
    comparison: Comparison, key: Key, baseline: str | None, files: dict[str, bytes]
) -> Section:
    """Its tables and figures are also added to `files`."""
    split, direction = key
    title = f"{comparison.title}: {split}, {_DIRECTIONS.get(direction, direction)}"
    section = Section(_plain(f"{comparison.name}-{split}-{direction}"), title)
    section.tables += recall_tables(comparison, key)
    drawn = list(charts(comparison, key))
    if not comparison.provenance.imported:
        contrasts = Contrasts(comparison, key)
        baseline_row = comparison.main_variant(baseline or "") or comparison.main[0]
        section.tables += query_tables(comparison, contrasts, baseline_row)
        if direction == "box":
            section.tables.append(claims_table(comparison, contrasts))
            drawn += grids(comparison, key)
    for table in section.tables:
        table.caption += comparison.legend
        titled = replace(table, caption=f"{title}. {table.caption}")
        forms = {"md": titled.markdown(), "csv": titled.csv(), "tex": titled.latex()}
        for suffix, text in forms.items():
            files[f"tables/{section.name}-{_plain(table.name)}.{suffix}"] = text.encode()
    for chart in drawn:
        png, pdf = _rendered(chart, title)
        files[f"figures/{section.name}-{_plain(chart.name)}.png"] = png
        files[f"figures/{section.name}-{_plain(chart.name)}.pdf"] = pdf
        width = round(110 * chart.figure.get_figwidth())
        section.pictures.append((chart.caption, width, base64.b64encode(png).decode()))
    return section


def _rendered(chart: Chart, title: str) -> tuple[bytes, bytes]:
    chart.figure.suptitle(title.replace(": ", ":\n", 1), size=8)
    png = io.BytesIO()
    chart.figure.savefig(png, format="png", dpi=_DPI)
    chart.figure.set_layout_engine("none")  # Solving the layout is most of the time; once will do.
    pdf = io.BytesIO()
    chart.figure.savefig(pdf, format="pdf", dpi=_DPI, metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()
