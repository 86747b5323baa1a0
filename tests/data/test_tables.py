"""A user's own table, as people really save it."""

import csv

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmark.data import annotations, checks
from benchmark.data.dataset import load_dataset
from benchmark.data.readers import table
from benchmark.resolve import resolve_data
from benchmark.storage import Cache
from tests.support import formats
from tests.support.commands import call, refusal, rows, run
from tests.support.formats import HEADER, own_suite, table_rows


def load(path, track="grounding", **flags):
    return load_dataset(
        resolve_data({"suite": own_suite(track), "data": str(path)} | flags), Cache(None), True
    )


def changed(column, change, only=None):
    return [
        [change(cell) if c == column and only in (None, r) else cell for c, cell in enumerate(row)]
        for r, row in enumerate(table_rows())
    ]


SAVED = {
    "byte-order mark and CRLF": {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
    "carriage returns": {"lineterminator": "\r"},
    "semicolons and decimal commas": {"delimiter": ";", "rows": changed(6, lambda _: "30,25")},
    "tabs": {"delimiter": "\t"},
    "all quoted": {"quoting": csv.QUOTE_ALL},
    "capital headers": {"header": [f" {name.upper()} " for name in HEADER]},
    "capital splits": {"rows": changed(3, str.upper)},
    "one capital task": {"rows": changed(2, str.title, only=0)},
    "exponents": {"rows": changed(5, lambda _: "4000e-3")},
    "blank rows": {"rows": [[], [""] * 8, *table_rows(), [], []]},
    "a title": {"header": ["My data"], "rows": [[], HEADER, *table_rows()]},
    "an index column": {
        "header": ["", *HEADER],
        "rows": [[n, *r] for n, r in enumerate(table_rows())],
    },
    "backslashes": {"rows": changed(0, lambda path: ".\\" + path.replace("/", "\\"))},
    "other order": {"header": HEADER[::-1], "rows": [row[::-1] for row in table_rows()[::-1]]},
}


@pytest.mark.parametrize("variant", SAVED)
def test_it_reads_like_the_clean_table(root, variant):
    clean = load(formats.table(root))
    other = load(formats.table(root, **SAVED[variant]))
    assert not other.faults
    assert (other.tasks, other.digests()) == (clean.tasks, clean.digests())


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ({"encoding": "cp1252"}, "not UTF-8"),
        ({"encoding": "utf-16"}, "not UTF-8"),
        ({"header": ["image", "caption", *HEADER[2:]]}, "these columns: text"),
        ({"header": [*HEADER[:7], "x"]}, "more than one column named 'x'"),
        ({"header": [*HEADER[:6], "x2", "y2"]}, "x, y, width and height"),
        (
            {"rows": changed(3, lambda _: "trian", 2)},
            "line 4: Unknown split 'trian'. Did you mean 'train'?",
        ),
        ({"rows": changed(4, lambda _: "1,234", 0)}, "could be 1234 or 1.234"),
        ({"rows": [[*table_rows()[0][:4], "1.300", 0, "9,5", 9]]}, "could be 1300 or 1.300"),
        ({"rows": changed(4, lambda _: "left", 0)}, "line 2: the box has 'left'"),
        ({"rows": changed(2, lambda _: "", 0)}, "the task is empty"),
        ({"rows": [[*table_rows()[0], "shifted"]]}, "more cells than columns"),
        ({"rows": changed(1, lambda _: "a" * 200_000, 0)}, "larger than field limit"),
    ],
)
def test_an_unclear_table_names_the_cause(root, saved, cause):
    assert cause in refusal(
        "data", "inspect", suite=own_suite("grounding"), data=formats.table(root, **saved)
    )


@pytest.mark.parametrize(
    ("table_content", "fault"),
    [
        (changed(1, lambda _: " ", 0), "an empty text"),
        (changed(1, lambda _: "a" * (checks.MOST_CHARACTERS + 1), 0), "over the limit of 10,000"),
        (changed(3, lambda _: "train"), "no test query"),
        (changed(6, lambda _: 0, 0), "has no area"),
        (changed(6, lambda _: "nan", 0), "has no area"),
        (changed(6, lambda _: 500, 0), "outside its 80x60 pixels"),
        ([[*row[:4], 0.1, 0.1, 0.5, 0.5] for row in table_rows()], "boxes are in pixels"),
        (changed(3, lambda _: "train", 0), "000090.jpg is in both the training and"),
    ],
)
def test_faults_are_listed_and_stop_a_run_before_it_starts(
    small, root, tmp_path, table_content, fault
):
    chosen = {"suite": own_suite("grounding"), "data": formats.table(root, table_content)}
    status, _, err = call("data", "inspect", **chosen)
    assert status == 1
    assert fault in err
    assert fault in refusal("run", **small("owlvit", **chosen), out="run")
    assert not (tmp_path / "run").exists()


def test_a_copy_of_a_test_photo_in_training_is_refused(root):
    tested, trained = formats.ITEMS[:2]
    (root / trained.path()).write_bytes((root / tested.path()).read_bytes())
    assert load(formats.table(root)).faults == [
        f"Photo {trained.path()} (train, animal) has the same content "
        f"as test photo {tested.path()}."
    ]


def test_in_retrieval_a_photo_has_one_task(root):
    assert (
        "two tasks"
        in load(formats.table(root, changed(2, lambda _: "person", 0)), "retrieval").faults[0]
    )


def test_a_file_over_the_limit_is_refused_unread(root):
    with (root / "huge.csv").open("wb") as file:
        file.truncate(annotations.MOST_FILE_BYTES + 1)
    assert "over the limit" in refusal(
        "data", "inspect", suite=own_suite("retrieval"), data=root / "huge.csv"
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_the_table(tmp_path, text, delimiter):
    path = formats.table(
        tmp_path,
        [["a.jpg", text, "t", "val"]],
        HEADER[:4],
        delimiter=delimiter,
        lineterminator="\r\n",
    )
    assert [r.words for r in table.layout(path, with_boxes=False).read().records] == [text.strip()]


@pytest.mark.parametrize(("track", "sizes"), [("grounding", (2, 1)), ("retrieval", (6, 2))])
def test_caps_are_seeded_nested_and_count_expressions_or_images(root, track, sizes):
    def chosen(cap, seed=0):
        caps = {"dataset.train_cap": cap, "dataset.test_cap": 1, "dataset.seed": seed}
        return load(formats.table(root), track, **caps).splits

    assert tuple(len(tasks["animal"]) for tasks in chosen(2).values()) == sizes
    assert chosen(2) == chosen(2) != chosen(2, seed=1)
    assert set(chosen(1)["train"]["animal"]) < set(chosen(2)["train"]["animal"])


def test_own_tasks_run_in_the_suites_order_and_stay_text(small, root):
    names = {"vehicle": "=1+1", "animal": "no", "person": "../[red]a, b"}
    formats.table(root, changed(2, names.get))
    suite = own_suite(
        "retrieval", 'data: data/table.csv\ndataset:\n  task_names: [No, "../[red]a, b", "=1+1"]'
    )
    last = rows(run(small("siglip", suite=suite)) / "routing.csv")[-3:]
    assert [row["task"] for row in last] == ["no", "../[red]a, b", "'=1+1"]


def test_tasks_without_training_or_test_data(small, root):
    absent = [("vehicle", "val"), ("person", "train")]
    data = formats.table(root, [row for row in table_rows() if (row[2], row[3]) not in absent])
    status, _, err = call(
        "run", **small("owlvit", suite=own_suite("grounding"), data=data), out=root / "run"
    )
    assert status == 0
    assert "Left out 6 val queries of person, which has no training data" in err
    assert {(r["stage"], r["task"]) for r in rows(root / "run/recall.csv")} == {("1", "animal")}
    assert {row["forgetting"] for row in rows(root / "run/summary.csv")} == {""}


@pytest.mark.parametrize("seed", range(3))
def test_a_holdout_tests_on_training_photos_and_reads_no_test_photo(root, seed):
    whole = load(listed := formats.table(root)).splits["train"]
    for path in root.glob("val2014/*"):
        path.unlink()
    parted = load(listed, **{"dataset.holdout": 0.25, "dataset.seed": seed})
    kept, held, all_ = (
        {example.picture.id for examples in tasks.values() for example in examples}
        for tasks in (parted.splits["train"], parted.splits["val"], whole)
    )
    assert not parted.faults
    assert (len(kept), len(held), kept | held) == (7, 2, all_)


def test_a_holdout_of_generated_scenes_is_a_share_of_the_training_ones():
    whole, parted = (
        load_dataset(resolve_data({"suite": "tiny", "dataset.holdout": share}), Cache(None), True)
        for share in (None, 0.25)
    )
    assert list(parted.splits) == ["train", "val"]
    for task, examples in whole.splits["train"].items():
        assert (parted.splits["train"][task], parted.splits["val"][task]) == (
            examples[:6],
            examples[6:],
        )
