"""Frames, the main tables, the page's answer and the figures' styles, on the published runs."""

import json
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmark import api
from benchmark.config import catalog
from benchmark.errors import BenchmarkError
from benchmark.reports import families
from benchmark.reports.charts import _heat_maps, charts
from benchmark.reports.comparisons import comparisons, find_runs
from benchmark.reports.figures import panel_title
from benchmark.reports.loss_curves import loss_curves
from benchmark.reports.main_tables import main_table, side_by_side
from benchmark.reports.retrieved import retrieved_grids
from benchmark.reports.table_file import read_table_file
from benchmark.reports.tables import recall_tables
from benchmark.reports.verdict import leaders
from tests.support import formats
from tests.support.commands import call

PUBLISHED = Path(__file__).parents[2] / "results/published"
BASELINES = Path(__file__).parents[1] / "baselines"


@pytest.fixture(scope="module")
def demo():
    (comparison,) = comparisons(find_runs([PUBLISHED / "demo"]))
    return comparison


@pytest.fixture(scope="module")
def refcoco():
    """These runs vary the prompt depth too."""
    (comparison,) = comparisons(find_runs([PUBLISHED / "refcoco-small"]))
    return comparison


def test_the_frame_has_a_row_for_each_run_split_direction_and_k(refcoco):
    frame = api.results(PUBLISHED / "refcoco-small")
    runs = [run for variant in refcoco.variants for run in variant.runs]
    assert len(frame) == 3 * len(runs)
    assert {"method", "seed", "prompts.depth", "train.rate", "forgetting"} <= set(frame)
    assert "epochs" not in frame  # It does not vary.
    for run in runs:
        own = frame[frame["run"] == str(run.folder)]
        stored = [float(row["final"]) for row in run.rows("summary.csv")]
        assert own["final"].tolist() == pytest.approx(stored, abs=1e-5)
        assert set(own["seed"]) == {run.identity["seed"]}


def test_the_other_frames_agree_with_the_runs_files():
    folder = BASELINES / "tiny-retrieval/lpi_p"
    both = folder, BASELINES / "tiny-retrieval/l2p"
    for name, value in {"recall": "recall", "losses": "value"}.items():
        stored = pd.read_csv(folder / f"{name}.csv")
        ours = getattr(api, name)(*both).query("method == 'lpi_p'")
        keys = [column for column in stored if column not in (value, "queries")]
        joined = stored.merge(ours, on=keys, how="outer")
        assert joined[f"{value}_x"].tolist() == pytest.approx(
            joined[f"{value}_y"].tolist(), abs=1e-5
        )
    queries = api.queries(*both)
    pooled = 100 * (queries["rank"] <= 5).groupby([queries["method"], queries["direction"]]).mean()
    summary = api.results(*both).query("k == 5").set_index(["method", "direction"])["pooled"]
    assert pooled.to_dict() == pytest.approx(summary.to_dict())
    assert set(queries.query("method == 'lpi_p'")["route"]) == {"vehicle", "animal"}
    assert queries.query("method == 'l2p'")["route"].isna().all()


def test_the_usual_table_has_families_both_directions_and_no_column_of_zeros(demo):
    (retrieval,) = comparisons(find_runs([BASELINES / "tiny-retrieval"]))
    table = main_table([retrieval])
    assert [heading for heading, _ in table.grouped()] == [
        "Fine-tuning",
        "Low-rank updates and adapters",
        "Prompts",
        "Controls",
    ]
    assert table.spanning_headings() == [("", 2), ("Image to text", 4), ("Text to image", 4)]
    assert not any(cell.is_best for row in table.grouped()[-1][1] for cell in row)
    assert r"\label{tab:tiny-retrieval-siglip-standard-main}" in table.latex()
    (frozen,) = comparisons(demo.main_variant("zero_shot").runs)
    assert list(main_table([frozen]).columns) == ["Method", "n", "R@1", "R@5", "R@10"]


def test_the_refcoco_suites_stand_in_one_table():
    for suite, methods in {
        "refcocog": ["lora"],
        "refcoco": ["lora", "maple"],
        "own": ["lora"],
    }.items():
        for method in methods:
            path = (
                shutil.copytree(BASELINES / "tiny" / method, Path(suite, method))
                / "provenance.json"
            )
            provenance = json.loads(path.read_bytes()) | {"suite": suite}
            provenance["identity"]["digest.test data"] = suite
            path.write_text(json.dumps(provenance))
    together, alone = sorted(side_by_side(comparisons(find_runs([Path()]))), key=len, reverse=True)
    table = main_table(together)
    assert [heading for heading, _ in table.spanning_headings()] == [
        "",
        "RefCOCO test",
        "RefCOCOg test",
    ]
    assert table.marked()[1][0].text == "MaPLe"
    assert table.marked()[1][-2].text == "-"
    assert len(alone) == 1


def chosen(comparison, text):
    Path("mine.yaml").write_text(text)
    return main_table([comparison], read_table_file(Path("mine.yaml")))


def test_a_file_picks_rows_order_names_variants_and_columns(refcoco):
    table = chosen(
        refcoco,
        """
        Caption: 50% of $x$
        rows:
          Theirs: [Zero-Shot, {method: lpi_p, name: Deep & slow, prompts: {depth: 12}}]
          Ours: lpi_plus
        columns: [parameters, R@5: Top five, f@1]
        """,
    )
    assert list(table.columns) == ["Method", "Parameters per task", "Top five", "F@1"]
    assert [row[0] for row in table.rows] == ["OWL-ViT zero-shot", "Deep & slow", "LPI+"]
    assert table.groups == ["Theirs", "Theirs", "Ours"]
    (deep,) = refcoco.along("lpi_p", "prompts.depth")[12].runs
    assert table.rows[1][2].mean == deep.summary["test", "box"][5]["final"]
    assert r"\caption{50\% of \$x\$}" in table.latex()


def test_a_users_caption_still_explains_the_marks_of_its_rows():
    folders = [BASELINES / "tiny-retrieval" / method for method in ("lora", "finetune", "replay")]
    (comparison,) = comparisons(find_runs(folders))
    assert chosen(comparison, "caption: Mine.\nrows: [lora]").caption == "Mine."
    marked = chosen(comparison, "caption: Mine.\nrows: [lora, finetune]").caption
    assert marked == "Mine. B: trains the backbone."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rows: [lpi_q]", "Did you mean 'lpi_p'"),
        ("rows: [{name: x}]", "needs a `method`"),
        ("rows: [{method: lpi_p, prompts.depth: 5}]", "fit none of: LPI-P;"),
        ("rows: [{method: lpi_p, prompts.dept: 2}]", "Did you mean 'prompts.depth'"),
        ("rows: []", "at least one"),
        ("columns: [R@2]", "Unknown column 'R@2'"),
        ("colums: [R@1]", "Did you mean 'columns'"),
        ("caption: {a: b}", "must be a text"),
    ],
)
def test_a_mistake_in_the_file_is_named(refcoco, text, message):
    with pytest.raises(BenchmarkError, match=rf"mine\.yaml: .*{message}"):
        chosen(refcoco, text)


def test_the_answer_names_a_leader_only_where_the_interval_does(demo):
    key = "test", "box"
    table = leaders(demo, key, demo.main[0])
    assert table.caption == "Test, grounding: LPI+ leads LoRA by 30.2 points."
    assert table.rows[0][3].low > 0
    demo = comparisons([*demo.main_variant("lpi_m").runs, *demo.main_variant("lpi_p").runs])[0]
    assert leaders(demo, key, demo.main[0]).caption.endswith(
        "LPI-M and LPI-P are too close to call."
    )


def test_report_writes_the_runs_and_a_document_of_the_users_table(monkeypatch):
    monkeypatch.setattr("benchmark.reports.report.rendered", lambda *_: (b"", b""))
    Path("mine.yaml").write_text("rows: [lora, maple]\nlabel: ours")
    runs = [
        BASELINES / suite / method
        for suite in ("tiny", "tiny-retrieval")
        for method in ("lora", "maple")
    ]
    assert "needs a `suite`" in call("report", *runs, table="mine.yaml", out="out")[2]
    Path("mine.yaml").write_text("rows: [lora, maple]\nlabel: ours\nsuite: tiny-retrieval")
    assert call("report", *runs, table="mine.yaml", out="out")[0] == 0
    assert Path("out/tables/mine.tex").read_text() in Path("out/tables.tex").read_text()
    assert r"\label{tab:ours}" in Path("out/tables.tex").read_text()
    written = pd.read_csv("out/runs.csv")
    assert written["final"].tolist() == pytest.approx(
        api.results(*runs)["final"].tolist(), abs=1e-5
    )
    if shutil.which("pdflatex"):
        subprocess.run(["pdflatex", "-halt-on-error", "out/tables.tex"], check=True, input=b"")


def test_the_detailed_tables_order_and_rank_their_rows_as_the_main_one_does():
    (domains,) = comparisons(find_runs([PUBLISHED / "domains"]))
    main = main_table([domains])
    tables = {table.name: table for table in recall_tables(domains, ("test", "t2i"))}
    assert len(main.unranked) >= 2
    for table in tables["results"], tables["transfer"]:
        assert [row[0] for row in table.rows] == [row[0] for row in main.rows]
        assert table.unranked == main.unranked


def test_a_methods_default_warm_up_stays_out_of_its_label():
    (refcoco,) = comparisons(find_runs([PUBLISHED / "refcoco-small"]))
    assert "train.warmup_steps" in refcoco.differing_settings()
    assert [refcoco.main_variant(name).label for name in ("lora", "lpi_p")] == ["LoRA", "LPI-P"]


def test_the_routing_figure_shows_a_control_only_if_nothing_else_routes():
    def caption(*runs):
        (comparison,) = comparisons(runs)
        drawn = {chart.name: chart for chart in charts(comparison, ("test", "t2i"))}
        return drawn["routing"].caption

    runs = {run.identity["method"]: run for run in find_runs([PUBLISHED / "domains"])}
    assert "LPI-P routes" in caption(runs["lpi_p"], runs["lora"])
    runs["lpi_p"].provenance.privilege = "true task"
    assert "LoRA routes" in caption(runs["lpi_p"], runs["lora"])
    assert "LPI-P routes" in caption(runs["lpi_p"])


def test_each_column_of_heat_maps_names_the_tasks_and_the_rows_stay_evenly_spaced(demo):
    runs = [run for variant in demo.main[:9] for run in variant.runs]
    (nine,) = comparisons(runs)
    (figure,) = [c.figure for c in charts(nine, ("test", "box")) if c.name == "heat-map"]
    *maps, _colour_bar = figure.axes
    assert [bool(axes.get_xticklabels()) for axes in maps] == [False] * 5 + [True] * 4
    figure.draw_without_rendering()
    top, middle, bottom = (axes.get_position().y0 for axes in maps[::4])
    assert top - middle == pytest.approx(middle - bottom, abs=0.02)


@pytest.mark.parametrize("suite", ["domains", "coco-small"])
def test_long_task_names_stay_out_of_other_heat_maps(suite):
    (whole,) = comparisons(find_runs([PUBLISHED / suite]))
    runs = [variant.runs[0] for variant in whole.main[:5]]
    for run in runs:
        run.tasks[:] = [f"{task} of the northern hemisphere" for task in run.tasks]
    figure = _heat_maps(comparisons(runs)[0].main, ("test", "t2i")).figure
    figure.draw_without_rendering()
    *maps, _colour_bar = figure.axes
    names = [name.get_window_extent() for axes in maps for name in axes.get_xticklabels()]
    assert not any(name.overlaps(axes.bbox) for name in names for axes in maps)


def test_the_axis_of_parameters_has_zero_and_no_label_over_another():
    (coco,) = comparisons(find_runs([PUBLISHED / "coco-small"]))
    (figure,) = [c.figure for c in charts(coco, ("test", "t2i")) if c.name == "parameters"]
    figure.draw_without_rendering()
    labels = figure.axes[0].get_xticklabels()
    assert [label.get_text() for label in labels[:2]] == ["0", "1k"]
    boxes = [label.get_window_extent() for label in labels]
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_every_built_in_method_has_a_family_and_a_look_of_its_own():
    methods = catalog.entries("method")
    assert sorted(m for own in families._FAMILIES.values() for m in own) == sorted(methods)
    looks = {(look["color"], look["marker"]) for look in map(families.style, [*methods, "my.py"])}
    assert len(looks) == len(methods) + 1


def test_every_loss_curve_ends_at_the_last_task_also_if_all_are_trained_at_once(demo):
    (chart,) = loss_curves(demo)
    assert "joint" in {variant.method for variant in demo.main}
    ends = {line.get_xdata()[-1] for axes in chart.figure.axes for line in axes.get_lines()}
    assert ends == {len(demo.first.tasks)}


def test_a_method_looks_the_same_in_any_company_and_no_figure_has_a_title(demo):
    def colour_of_maple(comparison):
        drawn = list(charts(comparison, ("test", "box")))
        assert not any(chart.figure.get_suptitle() for chart in drawn)
        (legend,) = drawn[0].figure.legends
        names = [text.get_text() for text in legend.get_texts()]
        return legend.legend_handles[names.index("MaPLe")].get_color()

    assert colour_of_maple(demo) == colour_of_maple(comparisons(demo.main_variant("maple").runs)[0])


def test_a_panels_title_keeps_its_settings_on_one_line():
    assert panel_title("DualPrompt (depth 5)") == "DualPrompt\n(depth 5)"
    assert panel_title("LPI-P (depth 4)") == "LPI-P (depth 4)"
    assert panel_title("Joint LoRA, not continual") == "Joint LoRA, not\ncontinual"


def test_the_retrieval_examples_show_the_best_images(small):
    scores = api.run(**small("siglip", **{"dataset.test_cap": 2}))
    key = "test", "t2i"
    shown = zip(
        scores.outcome(1, *key, "example_rows"),
        scores.outcome(1, *key, "example_images"),
        strict=True,
    )
    for row, images in shown:  # Each scene has one caption.
        assert [*images.tolist(), row].index(row) + 1 == scores.outcome(1, *key, "rank")[row]
    (chart,) = retrieved_grids(comparisons([scores])[0], key)
    for axes, row in zip(chart.figure.axes, scores.outcome(1, *key, "example_rows"), strict=True):
        tiles = np.hsplit(axes.images[0].get_array(), 3)
        is_framed = [tile[0, 0].tolist() != [255] * 3 for tile in tiles]
        assert is_framed == [rank == scores.outcome(1, *key, "rank")[row] for rank in (1, 2, 3)]
    assert [axes.get_title().partition(":")[0] for axes in chart.figure.axes] == [
        "animal",
        "vehicle",
    ]


@pytest.mark.parametrize(("match", "framed"), [("content", 3), ("pair", 1)])
def test_the_retrieval_examples_frame_copies_where_the_scores_count_them(small, match, framed):
    table = []
    for number, split in enumerate(["train"] * 2 + ["test"] * 3):
        formats.photo(min(number, 2)).save(f"{number}.png")
        table.append([f"{number}.png", f"photo {number}", "all", split])
    data = formats.table(Path.cwd(), table, formats.HEADER[:4])
    own = {"suite": formats.own_suite("retrieval"), "data": data, "eval.match": match}
    scores = api.run(**small("siglip", "zero_shot", **own))
    (chart,) = retrieved_grids(comparisons([scores])[0], ("test", "t2i"))
    tiles = np.hsplit(chart.figure.axes[0].images[0].get_array(), 3)
    assert sum(tile[0, 0].tolist() != [255] * 3 for tile in tiles) == framed


def test_the_depth_figure_shows_the_frozen_models_level(refcoco):
    (chart,) = [chart for chart in charts(refcoco, ("test", "box")) if chart.name == "lpi_p-depth"]
    by_depth, frozen = chart.figure.axes[0].get_lines()[0], chart.figure.axes[0].get_lines()[-1]
    level = refcoco.main_variant("zero_shot").runs[0].summary["test", "box"][1]["final"]
    assert list(by_depth.get_xdata()) == [2, 4, 6, 9, 12]
    assert list(frozen.get_ydata()) == [level, level]


def test_the_curves_of_built_in_methods_differ_without_colour():
    methods = [method for own in families._FAMILIES.values() for method in own]
    looks = {(look["marker"], look["linestyle"]) for look in map(families.style, methods)}
    assert len(looks) == len(methods)
