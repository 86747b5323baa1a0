"""A pack reports as its run does, and holds nothing of the data or of the user's machine."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from benchmark import api
from benchmark.reports.comparisons import comparisons, find_runs
from benchmark.reports.kinds import kinds_of
from benchmark.reports.qualitative import grids
from benchmark.runs.results import Results
from tests.support.commands import call, refusal

BASELINES = Path(__file__).parents[1] / "baselines"
AUTHORS = Path(__file__).parents[1] / "expected/authors-runs/no_interaction.json"
BOXES = "test", "box"


def packed(*runs, out="packs"):
    status, printed, err = call("pack", *runs, out=out)
    assert status == 0, err
    return [Path(line) for line in printed.splitlines()]


@pytest.fixture
def written():
    """A grounding run whose expressions are people's, and whose weights came from another."""
    folder = Path(shutil.copytree(BASELINES / "tiny/lpi_p", "written"))
    texts = ["secret on the left", "red secret", "red secret at the top", "secret"]
    queries = map(json.loads, (folder / "queries.jsonl").read_text().splitlines())
    lines = [q | {"kind": None, "text": texts[row % 4]} for row, q in enumerate(queries)]
    (folder / "queries.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    provenance = json.loads((folder / "provenance.json").read_text())
    provenance["weights_from"] = "/home/secret/runs/first"
    (folder / "provenance.json").write_text(json.dumps(provenance))
    return folder


@pytest.mark.parametrize("suite", ["tiny", "tiny-retrieval"])
def test_packs_give_the_tables_of_their_runs(suite, monkeypatch):
    monkeypatch.setattr("benchmark.reports.report.rendered", lambda *_: (b"", b""))
    runs = [BASELINES / suite / method for method in ("lpi_p", "l2p", "finetune")]
    assert len(packed(*runs)) == 3

    def tables(out, *given):
        assert call("report", *given, out=out)[0] == 0
        return {path.name: path.read_bytes() for path in Path(out, "tables").iterdir()}

    assert tables("of-packs", "packs") == tables("of-runs", *runs) != {}


def test_a_pack_holds_no_text_path_image_or_weight(written):
    for private in ("weights/task-00.safetensors", "thumbnails/a.jpg", "logs/a", "notes.txt"):
        (written / private).parent.mkdir(exist_ok=True)
        (written / private).write_text("secret")
    (written / "config.yaml").write_text("data: /home/secret")
    (pack,) = packed(written)
    with zipfile.ZipFile(pack) as archive:
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())
    assert all(query.box is None for query in Results(pack).queries[BOXES])


def test_written_expressions_keep_their_kinds(written):
    (pack,) = packed(written)
    before, after = (kinds_of(Results(run).queries[BOXES]) for run in (written, pack))
    assert list(before) == list(after) == ["position", "colour"]
    assert all(before[kind].tolist() == after[kind].tolist() for kind in before)


def test_a_packs_boxes_are_drawn_on_another_runs_thumbnails(small):
    own = api.run(**small("owlvit", "zero_shot")).folder
    other = api.run(**small("owlvit", "lora")).folder

    def drawn(run):
        (comparison,) = comparisons(find_runs([own, run]))
        (chart,) = grids(comparison, BOXES)
        return [box.get_bbox().bounds for axes in chart.figure.axes for box in axes.patches]

    assert drawn(*packed(other)) == drawn(other) != []


def test_the_examples_show_every_method_and_the_supplements_first(small):
    supplements = ["zero_shot", "s_prompts", "maple", "lpi_p"]
    runs = [api.run(**small("owlvit", method)).folder for method in ("lora", *supplements)]
    (comparison,) = comparisons(find_runs(runs))
    first, second = (
        [axes.get_title() for axes in chart.figure.axes if axes.get_title()][1:]
        for chart in grids(comparison, BOXES)
    )
    assert first[1:] == ["S-Prompts", "MaPLe", "LPI-P"]
    assert second == ["LoRA"]


def test_a_pack_has_its_runs_name(small):
    folder = api.run(**small("owlvit", "zero_shot")).folder
    (pack,) = packed(folder)
    assert pack.name == f"{folder.name}.run.zip"


def test_packing_again_gives_the_same_file():
    (first,) = packed(BASELINES / "tiny/maple")
    for source in (BASELINES / "tiny/maple", first):
        (again,) = packed(source, out="again")
        assert (again.name, again.read_bytes()) == (first.name, first.read_bytes())


def test_a_run_is_preferred_to_its_own_pack():
    packed(BASELINES / "tiny/maple")
    (run,) = find_runs([Path("packs"), BASELINES / "tiny/maple"])
    assert not run.is_pack


def test_an_imported_run_can_be_packed():
    assert call("import", AUTHORS, out="imported")[0] == 0
    packed("imported")
    assert api.results("packs")["average"].tolist() == api.results("imported")["average"].tolist()


def test_check_takes_a_pack_and_predict_refuses_it():
    (pack,) = packed(BASELINES / "tiny/maple")
    assert call("check", BASELINES / "tiny/maple", against=pack)[0] == 0
    assert call("check", BASELINES / "tiny/lora", against=pack)[0] == 1
    assert "without its weights" in refusal("predict", pack, text="a", image="a.jpg")


def test_a_damaged_or_oversized_pack_is_named(monkeypatch):
    (pack,) = packed(BASELINES / "tiny/maple")
    Path("cut.run.zip").write_bytes(pack.read_bytes()[:-100])
    assert "cut.run.zip is damaged" in refusal("report", "cut.run.zip", out="report")
    with zipfile.ZipFile(pack) as whole, zipfile.ZipFile("part.run.zip", "w") as part:
        part.writestr("provenance.json", whole.read("provenance.json"))
    assert "queries.jsonl is missing" in refusal("report", "part.run.zip", out="report")
    monkeypatch.setattr("benchmark.runs.files.MOST_PACK_BYTES", pack.stat().st_size)
    assert "over the limit" in refusal("report", pack, out="report")
