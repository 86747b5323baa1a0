"""A user's own table, as people really save it."""

import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmark.config.resolve import resolve_data
from benchmark.data import checks
from benchmark.data.annotations import Record
from benchmark.data.loading import load_dataset
from benchmark.data.readers import cells, user_table
from benchmark.data.readers.rows import MOST_TABLE_BYTES
from benchmark.data.task_names import task_name_faults
from benchmark.errors import BenchmarkError
from benchmark.utils.storage import Cache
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
    "other tools' names": {"header": ["file_name", "Caption", "task", "split", "x", "y", "w", "h"]},
    "other names of splits": {"rows": changed(3, {"train": "training", "val": "dev"}.get)},
    "a quoted heading": {
        "header": ["notes, if any", *HEADER],
        "rows": [["", *row] for row in table_rows()],
    },
    "corners": {
        "header": [*HEADER[:4], "xmin", "ymin", "xmax", "ymax"],
        "rows": [[*r[:6], r[4] + r[6], r[5] + r[7]] for r in table_rows()],
    },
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
        ({"header": ["image", "label", *HEADER[2:]]}, "these columns: text"),
        ({"header": [*HEADER[:7], "x"]}, "more than one column named 'x'"),
        ({"header": [*HEADER[:6], "x2", "y2"]}, "x, y, width and height"),
        (
            {"rows": changed(3, lambda _: "trian", 2)},
            "line 4: Unknown split 'trian'. Did you mean 'train'?",
        ),
        ({"rows": changed(4, lambda _: "1,234", 0)}, "could be 1234 or 1.234"),
        ({"rows": [[*table_rows()[0][:4], "1.300", 0, "9,5", 9]]}, "could be 1300 or 1.300"),
        ({"rows": changed(4, lambda _: "left", 0)}, "line 2: the box has 'left'"),
        ({"header": ["filepath", "filename", *HEADER[1:]]}, "could each be the image"),
        ({"header": [*HEADER, "w", "h"], "rows": [[*table_rows()[0], 5, 5]]}, "width and w"),
        (
            {"rows": changed(1, lambda _: "[{'raw': 'a dog'}]", 0)},
            "line 2: the text looks like a list",
        ),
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
        file.truncate(MOST_TABLE_BYTES + 1)
    assert "over the limit" in refusal(
        "data", "inspect", suite=own_suite("retrieval"), data=root / "huge.csv"
    )


def test_more_texts_than_the_limit_are_refused(root, monkeypatch):
    monkeypatch.setattr(user_table, "MOST_RECORDS", 3)
    with pytest.raises(BenchmarkError, match="line 5: over the limit of 3 texts"):
        load(formats.table(root))


_AWKWARD = st.lists(st.sampled_from([*",;|\t\"'\n\r \\a", "test", "é", "\u2028"]), max_size=12).map(
    "".join
)
_CELLS = _AWKWARD | st.text(st.characters(codec="utf-8", exclude_characters="[({"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    st.lists(st.tuples(_CELLS, _CELLS, _CELLS), min_size=1, max_size=4),
    st.permutations(["image", "text", "task", "split", "notes"]),
    st.sampled_from([*",;\t|", "json"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\r\n", "\n"]),
)
def test_any_written_table_reads_back_equal_or_is_refused_by_line(
    tmp_path, cells, columns, delimiter, quoting, ending
):
    written = [
        {"image": f"{n}.jpg", "text": text, "task": task, "split": "test", "notes": notes}
        for n, (text, task, notes) in enumerate(cells)
    ]
    path = tmp_path / ("table.jsonl" if delimiter == "json" else "table.csv")
    with path.open("w", encoding="utf-8", newline="") as file:
        if delimiter == "json":
            file.writelines(json.dumps(row, ensure_ascii=bool(quoting)) + ending for row in written)
        else:
            writer = csv.DictWriter(
                file, columns, delimiter=delimiter, quoting=quoting, lineterminator=ending
            )
            writer.writeheader()
            writer.writerows(written)
    try:
        found = [(r.photo, r.words, r.task) for r in user_table.layout(path, False).read().records]
    except BenchmarkError as error:
        found = str(error)
    if isinstance(found, str):
        assert re.search(r"line \d+: ", found)
        # Only what is truly unclear may be refused.
        assert any(
            not task.strip() or {"\r", "\n"} & set(text + task + notes)
            for text, task, notes in cells
        )
    else:
        assert found == [
            (row["image"], row["text"].strip(), row["task"].strip()) for row in written
        ]


@given(
    st.lists(_CELLS, min_size=2, max_size=4),
    st.sampled_from([json.dumps, repr, list, "numpy", "tuple"]),
)
def test_a_list_in_a_cell_is_its_texts(texts, write):
    written = {"numpy": f"[{' '.join(map(repr, texts))}]", "tuple": repr(tuple(texts))}
    assert cells.texts(written.get(write) or write(texts)) == [text.strip() for text in texts]


@pytest.mark.parametrize("text", ["[sic] a dog", '("Hello")', "a [red] car", "[1] and [2]"])
def test_brackets_in_prose_are_no_list(text):
    assert cells.texts(text) == [text]


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_stray_quote_does_not_swallow_rows(tmp_path, delimiter):
    lines = [
        "image,text,task,split",
        '0.png,"Sunrise,a,test',
        "1.png,b,a,test",
        '2.png,side 3",a,test',
    ]
    (tmp_path / "a.tsv").write_text("\n".join(lines).replace(",", delimiter))
    with pytest.raises(BenchmarkError, match="line 2: a quote opens here and takes in 2 more"):
        user_table.layout(tmp_path / "a.tsv", False).read()


@pytest.mark.parametrize(
    ("columns", "box", "stated", "asked"),
    [
        ("x,y,width,height", "25,20,25,40", {"box_units": "percent"}, "box_units"),
        ("x,y,w,h", ".25,.2,.25,.4", {"box_units": "fractions", "box_form": "xywh"}, "box_units"),
        (
            "x,y,w,h",
            ".375,.4,.25,.4",
            {"box_units": "fractions", "box_form": "centre"},
            "box_units",
        ),
        ("bbox", '"[100, 40, 200, 120]"', {"box_form": "corners"}, "box_form"),
        ("box", "100 40 100 80", {}, None),
        ("x1,y1,x2,y2", "25,20,50,60", {"box_units": "percent"}, "box_units"),
    ],
)
def test_a_boxs_format_is_clear_or_must_be_stated(tmp_path, columns, box, stated, asked):
    formats.photo(0, (400, 200)).save(tmp_path / "0.png")
    (path := tmp_path / "a.csv").write_text(
        f"image,text,task,split,{columns}\n0.png,a,b,test,{box}"
    )
    dataset = load(path, **{f"dataset.{name}": value for name, value in stated.items()})
    assert dataset.splits["test"]["b"][0].box == pytest.approx((100, 40, 100, 80))
    if asked:
        with pytest.raises(BenchmarkError, match=f"dataset.{asked}"):
            load(path)
    if len(stated) > 1:
        with pytest.raises(BenchmarkError, match=r"dataset\.box_form"):
            load(path, **{"dataset.box_units": "fractions"})


@pytest.mark.parametrize(
    ("trained", "tested", "listed", "fault"),
    [
        ("dogs cats", "dog cats", None, "Did you mean 'dogs'?"),
        ("dogs cats", "dog cats", ["dogs", "cats"], "Did you mean 'dogs'?"),
        ("1 2", "1.0 2", None, "Did you mean '1'?"),
        ("kitchen kitchn", "kitchen", None, "'kitchn' and 'kitchen' one task"),
        ("hot-dog hot_dog", "hot-dog hot_dog", None, "one task"),
        ("dogs", "dogs birds", None, "dataset.task_names"),
        ("dogs", "dogs birds", ["dogs"], None),
        ("glass glasss", "glass glasss", ["glass", "glasss"], None),
        ("task1 task2 task10", "task1 task10", None, None),
        ("", "cats cars", None, None),
    ],
)
def test_a_slip_in_a_tasks_name_is_caught(trained, tested, listed, fault):
    names = {"train": trained.split(), "test": tested.split()}
    records = [Record(split, task, "", "") for split in names for task in names[split]]
    faults = " ".join(task_name_faults(records, listed))
    assert fault in faults if fault else not faults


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
    flags = small("owlvit", suite=own_suite("grounding"), data=data, out=root / "run")
    assert "'person' has test rows and no training rows" in refusal("run", **flags)
    status, _, err = call("run", **flags, **{"dataset.task_names": "vehicle,animal"})
    assert status == 0
    assert "Left out 6 val queries of person, which has no training data" in err
    assert call("report", root / "run", out="report")[0] == 0
    omissions = rows(next(Path("report/tables").glob("*-omissions.csv")))
    assert [row["What"].split()[0] for row in omissions] == ["Left", "Cut", "Cut"]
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
