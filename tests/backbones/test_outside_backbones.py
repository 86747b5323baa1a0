"""The manual's two backbones, which lie outside the package."""

import shutil
from pathlib import Path

import pytest

from benchmark import api
from benchmark.config.resolve import resolve
from benchmark.reports.comparisons import comparisons
from tests.support import formats
from tests.support.commands import call, refusal, results_of

EXAMPLES = Path(__file__).parents[2] / "examples"
LETTERBOXED = EXAMPLES / "letterboxed_siglip.py"
FROM_PARTS = EXAMPLES / "small_encoders.py"


@pytest.mark.parametrize("method", ["lpi_p", "diki", "finetune"])
def test_a_backbone_from_its_parts_keeps_the_contract(method):
    assert api.verify(method, backbone=FROM_PARTS) == []


def test_a_subclass_has_its_parents_defaults_and_its_own_options():
    flags = {"method": "maple", "suite": "tiny-retrieval"}
    ours, parents = resolve(flags | {"backbone": str(LETTERBOXED)}), resolve(flags)
    assert (ours.train, ours.model, ours.prompts) == (parents.train, parents.model, parents.prompts)
    assert ours.backbone_options == {"fill": "grey"}
    misspelt = {"backbone": LETTERBOXED, "backbone_options.fil": "white"}
    assert "option of this backbone 'fil'. Did you mean 'fill'" in refusal(
        "run", **flags, **misspelt
    )
    assert "does retrieval" in refusal("run", method="maple", backbone=LETTERBOXED)


def test_other_options_or_code_get_other_features_and_tables(small):
    formats.save_photos(Path("data"))
    shutil.copy(LETTERBOXED, "mine.py")
    data = {"suite": formats.own_suite("retrieval"), "data": formats.table(Path("data"))}
    flags = small("siglip", "zero_shot", **data) | {"backbone": "mine.py"}
    runs = [api.run(**flags), api.run(**flags, backbone_options={"fill": "white"})]
    Path("mine.py").write_text(LETTERBOXED.read_text().replace("self.options.fill", "'red'"))
    runs.append(api.run(**flags))
    assert len({results_of(run.folder)["outcomes/stage-00.npz"] for run in runs}) == 3
    assert len(comparisons(runs)) == 3


def test_the_command_line_runs_it_and_predicts_only_when_given_it():
    flags = {"method": "lora", "suite": "tiny-retrieval", "backbone": FROM_PARTS}
    status, out, err = call("run", **flags, **{"backbone_options.layers": 2}, out="run")
    assert status == 0, err
    assert "zero-shot" in out
    query = {"image": next(Path("run/thumbnails").iterdir()), "text": "a dog"}
    assert "Give it with --backbone" in refusal("predict", "run", **query)
    assert call("predict", "run", **query, backbone=FROM_PARTS)[0] == 0


def test_a_file_without_a_whole_backbone_is_refused_with_what_it_lacks():
    Path("mine.py").write_text(
        "from benchmark.backbones.retrieval import RetrievalBackbone\n"
        "class Mine(RetrievalBackbone): pass"
    )
    assert "defines `load`, `locate`" in refusal("run", method="lora", backbone="mine.py")
