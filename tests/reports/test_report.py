import json
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from benchmark.reports import claims
from benchmark.reports.comparisons import comparisons, find_runs
from benchmark.reports.contrasts import Contrasts
from benchmark.reports.formatting import Mean, Table
from benchmark.reports.kinds import kinds_of, misspelt_words
from benchmark.runs.results import Query
from tests.support import formats
from tests.support.commands import call, refusal, rows, run
from tests.support.parts import arguments

AWKWARD = {"vehicle": "=a_b%", "animal": r"$\x$<i>&", "person": "[x] #{|}~^"}


@pytest.fixture(scope="module")
def reported(small, tmp_path_factory):
    """Grounding runs over seeds, orders and depths, whose names and texts need escaping."""
    root = tmp_path_factory.mktemp("reported")
    formats.save_photos(root)
    table = [
        [path, f"{text} left $^_%<b>", AWKWARD[task], *rest]
        for path, text, task, *rest in formats.table_rows()
    ]
    (root / "a_<b>.yaml").write_text(
        "track: grounding\nbackbone: owlvit\nepochs: 1\nprompts: {depth: 3}"
    )
    own = {"suite": root / "a_<b>.yaml", "data": formats.table(root, table)}
    grid = [
        {"method": "zero_shot"},
        {"method": "maple"},
        {"prompts.depth": 1},
        {"prompts.depth": 2},
        {"options.task_weight": 0},
    ]
    for number, more in enumerate([*grid, {}, {"seed": 1}, {"seed": 2, "order": 1}]):
        run(small("owlvit", **own, **more), root / f"runs/{number}")
    shutil.copytree(root / "runs/6", root / "runs/copy")
    status, _, err = call("report", root / "runs", out=root / "report")
    assert status == 0, err
    return root


def table_named(root, name):
    (path,) = root.glob(f"report/tables/*-box-{name}.csv")
    return rows(path)


def test_means_spreads_and_differences_follow_from_the_runs(reported):
    finals = [
        [float(r["final"]) for r in rows(reported / f"runs/{n}/summary.csv")] for n in (0, 5, 6, 7)
    ]
    frozen, _, lpi = table_named(reported, "results")
    assert (frozen["Method"], lpi["Method"], lpi["n"]) == ("OWL-ViT zero-shot", "LPI-P", "3")
    difference = next(
        row for row in table_named(reported, "differences") if row["Method"] == "LPI-P"
    )
    for column, k in enumerate((1, 5, 10)):
        base, *values = np.array(finals)[:, column]
        actual = [
            float(lpi[f"R@{k} mean"]),
            float(lpi[f"R@{k} spread"]),
            float(difference[f"R@{k} estimate"]),
        ]
        assert actual == pytest.approx(
            [np.mean(values), np.std(values, ddof=1), np.mean(values) - base], abs=1e-4
        )
    assert [row["prompts.depth"] for row in table_named(reported, "lpi_p-depth")] == ["1", "2", "3"]
    assert [row["Method"] for row in table_named(reported, "ablations")] == [
        "LPI-P",
        "LPI-P (task_weight 0.0)",
    ]


def test_per_query_values_average_to_the_summary(reported):
    key = ("val", "box")
    for scores in find_runs([reported / "runs"]):
        tasks = np.array([query.task for query in scores.sorted_queries(key)])
        for metric in ("final", "forgetting"):
            values = scores.per_query(key, 10, metric)
            mean = np.mean([values[tasks == task].mean() for task in set(tasks)])
            assert mean == pytest.approx(scores.summary[key][10][metric], abs=1e-4)


def test_every_figure_and_table_comes_in_each_format(reported):
    def kinds(folder, suffix):
        return {
            path.stem.partition("-box-")[2]
            for path in reported.glob(f"report/{folder}/*-box-*.{suffix}")
        }

    assert (
        kinds("figures", "png")
        == kinds("figures", "pdf")
        == {
            "stages",
            "heat-map",
            "forgetting",
            "parameters",
            "lpi_p-depth",
            "routing",
            "examples-1",
        }
    )
    assert len(list(reported.glob("report/figures/*-training-losses.p*"))) == 2
    assert (
        kinds("tables", "md")
        == kinds("tables", "tex")
        >= {"results", "tasks", "forgetting", "kinds", "claims"}
    )


def test_users_text_stays_text(reported):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(page := (reported / "report/report.html").read_text(encoding="utf-8"))
    assert set(AWKWARD.values()) <= set(texts)
    assert "i" not in tags
    assert page.count("<script") == 1
    assert "http" not in "".join(texts)
    assert page.count("<img") == page.count('src="data:image/png') == 8
    assert "'=a_b%" in [row["Task"] for row in table_named(reported, "tasks")]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(reported):
    tables = "\\clearpage\n".join(
        p.read_text(encoding="utf-8") for p in reported.glob("report/tables/*.tex")
    )
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("all.tex").write_text(f"{preamble}\n{tables}\\end{{document}}", encoding="utf-8")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "all.tex"], capture_output=True)
    assert done.returncode == 0, done.stdout


def test_the_best_is_bold_and_names_are_escaped():
    table = Table(
        "t", "c", {"Name": None, "R": max}, [["a_%$<&|", Mean(2, 0.5)], ["b", Mean(1, np.nan)]]
    )
    assert r"a\_\%\$\textless{}\&\textbar{} & \textbf{2.0 $\pm$ 0.5} \\" in table.latex()
    assert "| a\\_%\\$\\<\\&\\| | **2.0 ± 0.5** |\n| b | 1.0 |" in table.markdown()


@pytest.mark.parametrize(
    "other",
    [
        {"recipe": "paper"},
        {"dataset.test_cap": 3},
        {"dataset.train_cap": 3},
        {"tasks": 1},
        {"backbone": "clip"},
    ],
)
def test_runs_that_differ_in_their_conditions_never_share_a_table(small, other):
    run(small("siglip"), "runs/a")
    run(small(**{"backbone": "siglip", "method": "lpi_m"} | other), "runs/b")
    found = comparisons(find_runs([Path("runs")]))
    assert [len(comparison.variants) for comparison in found] == [1, 1]
    assert len({comparison.name for comparison in found}) == 2


@pytest.mark.parametrize(
    ("gap", "verdict"), [(30, "supported"), (0, "too close to call"), (-30, "contradicted")]
)
def test_a_claims_verdict_follows_the_interval(reported, monkeypatch, gap, verdict):
    (comparison,) = comparisons(find_runs([reported / "runs"]))
    contrasts = Contrasts(comparison, ("val", "box"))
    monkeypatch.setattr(claims, "_SIMPLE_TASKS", list(AWKWARD.values()))
    comparison.main_variant("maple").runs *= 2
    noise = np.resize([1.0, -1], len(contrasts.queries))
    for method, values in (("zero_shot", 50 + gap + noise), ("maple", 50 + 0 * noise)):
        comparison.main_variant(method).runs[0].per_query = lambda *_, values=values: values
    verdicts = [row[1] for row in claims.claims_table(comparison, contrasts).rows]
    assert verdicts == ["not tested by these runs"] * 4 + [verdict]
    comparison.smoke_test = True
    assert {row[1] for row in claims.claims_table(comparison, contrasts).rows} == {
        "no verdict in a smoke test"
    }


def copy_with(run, name, **settings):
    path = Path(shutil.copytree(run, name), "provenance.json")
    provenance = json.loads(path.read_bytes())
    provenance["identity"] |= settings
    formats.save_json(path, provenance)
    return path


def test_runs_line_up_by_their_task_order_whatever_their_folders(reported):
    for name, order in zip("abcd", (2, 0, None, 1), strict=True):
        copy_with(reported / "runs/5", name, order=order)
    assert [run.identity["order"] for run in find_runs([Path()])] == [None, 0, 1, 2]


@pytest.mark.parametrize("older", "ab")
def test_a_run_at_a_former_default_is_a_variant(reported, older):
    for name in "ab":
        copy_with(reported / "runs/1", name, **{"train.rate": 1 if name == older else 2})
        path = Path(name, "provenance.json")
        finished = {"finished_at": f"{2020 if name == older else 2021}-01-01T00:00:00Z"}
        formats.save_json(path, json.loads(path.read_bytes()) | finished)
    os.utime(f"{older}/provenance.json", (2**32, 2**32))  # A file's date decides nothing.
    (comparison,) = comparisons(find_runs([Path()]))
    assert [variant.label for variant in comparison.variants] == [
        "MaPLe (rate 2)",
        "MaPLe (rate 1)",
    ]


def test_a_new_default_for_a_setting_without_effect_makes_no_variant(reported):
    copy_with(reported / "runs/5", "seed-0")
    for name, number in {"seed-0-again": 5, "seed-1": 6, "shallow": 3}.items():
        copy_with(reported / f"runs/{number}", name, **{"prompts.quiet": True})
    (comparison,) = comparisons(find_runs([Path()]))
    assert [(variant.changes, len(variant.runs)) for variant in comparison.variants] == [
        ({}, 2),
        ({"prompts.depth": 2}, 1),
    ]


def labels():
    (comparison,) = comparisons(find_runs([Path("results")]))
    return [variant.label for variant in comparison.variants]


@pytest.mark.parametrize(
    ("line", "name"), [("epochs: {}", "epochs"), ("train: {{rate: 0.0{}}}", "rate")]
)
def test_runs_from_before_and_after_an_edit_of_the_suite_are_labelled(small, line, name):
    tiny = "dataset: {source: scenes, task_names: [food], train_cap: 2, test_cap: 2}"
    for value, methods in ((1, ["zero_shot", "maple", "lpi_p"]), (2, ["lpi_p"])):
        Path("own.yaml").write_text(f"track: grounding\n{tiny}\n{line.format(value)}")
        for method in methods:
            assert call("run", **small("owlvit", method, suite="own.yaml"))[0] == 0
    old, new = (1, 2) if name == "epochs" else (0.01, 0.02)
    assert labels() == [
        "OWL-ViT zero-shot",
        f"MaPLe ({name} {old})",
        f"LPI-P ({name} {new})",
        f"LPI-P ({name} {old})",
    ]


def test_of_several_rates_none_takes_the_plain_name(small):
    for rate in (0.1, 0.2, 0.3):
        assert call("run", **small("siglip", "lora", tasks=1, **{"train.rate": rate}))[0] == 0
    assert sorted(labels()) == [f"LoRA (rate {rate})" for rate in (0.1, 0.2, 0.3)]


def test_a_table_gives_every_setting_that_differs(reported):
    table = table_named(reported, "settings")
    assert {row["Method"]: row["train.rate"] for row in table[:3]} == {
        "OWL-ViT zero-shot": "n/a",
        "MaPLe": "0.0003",
        "LPI-P": "0.05",
    }
    assert list(table[0])[1:] == ["options.task_weight", "prompts.depth", "train.rate"]


@pytest.mark.parametrize("has_listing", [True, False])
def test_a_later_report_leaves_no_stale_file_and_loses_none_of_the_users(
    reported, has_listing, monkeypatch
):
    monkeypatch.setattr("benchmark.reports.report.rendered", lambda *_: (b"", b""))
    out = Path(shutil.copytree(reported / "report", "out"))
    (out / "tables/mine.md").write_text("mine")
    if not has_listing:
        (out / ".report-files.json").unlink()
    for folder in ("out", "fresh"):
        assert call("report", reported / "runs/0", out=folder)[0] == 0
    names = [{path.name for path in Path(folder).rglob("*")} for folder in ("out", "fresh")]
    assert names[0] == names[1] | {"mine.md"}

    (edited := next(out.glob("tables/*.tex"))).write_text("edited")
    assert edited.name in refusal("report", reported / "runs/0", out=out)
    assert edited.read_text() == "edited"


def test_a_users_file_that_only_begins_like_a_section_is_kept(reported, monkeypatch):
    monkeypatch.setattr("benchmark.reports.report.rendered", lambda *_: (b"", b""))
    out = Path(shutil.copytree(reported / "report", "out"))
    (out / ".report-files.json").unlink()
    section = (out / "report.html").read_text().partition('<details id="')[2].partition('"')[0]
    assert section
    (mine := out / f"tables/{section}_mine.csv").write_text("mine")
    (out / "report.html").touch()  # Only files older than the page can pass for the report's.
    assert call("report", reported / "runs/0", out=out)[0] == 0
    assert mine.read_text() == "mine"


def test_a_users_own_page_is_not_overwritten(reported):
    Path("report.html").write_text("mine")
    assert "report.html" in refusal("report", reported / "runs/0", out=".")
    assert Path("report.html").read_text() == "mine"


@pytest.mark.filterwarnings("error")
def test_letters_that_the_font_or_the_terminal_lacks(small, tmp_path):
    formats.save_photos(tmp_path)
    data = formats.table(tmp_path, [[*row[:2], "动物", row[3]] for row in formats.table_rows()])
    own = {"suite": formats.own_suite("retrieval"), "data": data}
    status, _, err = call("report", run(small("siglip", "zero_shot", **own)), out="report")
    assert (status, err.count("font lacks")) == (0, 1)
    command = [
        sys.executable,
        "-m",
        "benchmark",
        "data",
        "inspect",
        *arguments(own),
        "--cache",
        "c",
    ]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"\\u52a8\\u7269" in printed


def test_kinds_of_written_expressions():
    texts = [
        "Left zebra",
        "red zerba",
        "zebras",
        "the one that is eating grass by a tree",
    ]
    kinds = kinds_of([Query("val", "box", "animal", "1", text) for text in texts])
    assert {kind: np.flatnonzero(mask).tolist() for kind, mask in kinds.items()} == {
        "position": [0],
        "colour": [1],
        "misspelt": [1],
        "long": [3],
    }


@pytest.mark.parametrize(
    ("text", "slips"),
    [
        ("Lrft elepahant", {"lrft", "elepahant"}),
        ("women held a head of lettuce by the lake", set()),
        ("tv that doesn ' t work and isn't on", set()),
        ("café 左边的大象在吃草", set()),
    ],
)
def test_a_word_is_misspelt_only_if_the_dictionary_lacks_it(text, slips):
    assert misspelt_words(text) == slips


def test_mistakes(reported, tmp_path):
    assert "no run in" in refusal("report", tmp_path, out="out")
    assert "Did you mean 'maple'?" in refusal(
        "report", reported / "runs", out="out", baseline="mapel"
    )
