import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from benchmark.runs.results import Results
from tests.support import parts
from tests.support.commands import call, refusal, run


def saved_scenes(flags):
    examples = [e for task in parts.build(flags).dataset.splits["test"].values() for e in task]
    for row, example in enumerate(examples):
        example.picture.open().save(f"{row}.png")
    return examples


@pytest.mark.parametrize("method", ["zero_shot", "lpi_p"])
def test_boxes_are_those_of_the_runs_own_evaluation(small, method):
    results, examples = Results(run(flags := small("owlvit", method))), saved_scenes(flags)
    _, out, _ = call(
        "predict", "run", image="12.png", text=examples[12].text.words, precision="fp32"
    )
    answer = json.loads(out)
    for box, expected in zip(
        answer["boxes"], results.outcome(1, "test", "box", "boxes")[12], strict=True
    ):
        assert box["corners"] == pytest.approx(expected, abs=0.1)
    with Image.open(answer["picture"]) as picture:
        assert picture.getpixel([round(v) + 1 for v in answer["boxes"][0]["corners"][:2]]) == (
            0,
            0,
            255,
        )


def test_images_are_ranked_as_in_the_runs_own_evaluation(small):
    results, examples = Results(run(flags := small("siglip"))), saved_scenes(flags)
    images = [f"{row}.png" for row in range(len(examples))]
    answer = json.loads(
        call("predict", "run", "--image", *images, text=examples[3].text.words, precision="fp32")[1]
    )
    assert [image["image"] for image in answer["images"]].index("3.png") + 1 == results.outcome(
        1, "test", "t2i", "rank"
    )[3]
    assert answer["task"] == results.tasks[results.outcome(1, "test", "t2i", "route")[3]]


def test_mistakes(small):
    run(flags := small("owlvit"))
    saved_scenes(flags)
    assert "no such file" in refusal("predict", "run", image="absent.png", text="dog")
    assert "an empty text" in refusal("predict", "run", image="0.png", text=" ")
    assert "overwrite" in refusal("predict", "run", image="0.png", text="dog", picture="0.png")
    Path(shutil.copytree(flags["weights"], "other"), "merges.txt").write_text("#version: 0.3\n")
    assert "not the backbone" in refusal(
        "predict", "run", image="0.png", text="dog", weights="other"
    )
