import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmark import api
from benchmark.backbones.base import Backbone
from benchmark.errors import BenchmarkError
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


@pytest.mark.parametrize("method", ["zero_shot", "lpi_p", "l2p"])
def test_a_loaded_model_gives_the_evaluations_own_scores(small, method):
    scores, examples = api.run(**(flags := small("siglip", method))), saved_scenes(flags)
    model = api.load(scores)
    paths = [f"{row}.png" for row in range(len(examples))]
    images = model.embed_images(paths)
    texts = model.embed_texts(example.text.words for example in examples)
    assert np.linalg.norm([*images, *texts], axis=1) == pytest.approx(1, abs=1e-5)
    assert (images * texts).sum(1) == pytest.approx(
        scores.outcome(1, "test", "t2i", "score"), abs=1e-5
    )
    assert model.embed_images([Image.open(paths[3]), paths[0]]) == pytest.approx(
        images[[3, 0]], abs=1e-5
    )
    assert model.embed_texts([]).shape == (0, images.shape[1])

    found = model.search([example.text.words for example in examples], model.gallery(paths), k=99)
    ranks = [
        [match.image for match in own.images].index(path) + 1
        for own, path in zip(found, paths, strict=True)
    ]
    assert ranks == scores.outcome(1, "test", "t2i", "rank").tolist()


@pytest.mark.parametrize(("method", "passes"), [("zero_shot", 1), ("sequential", 1), ("lpi_p", 2)])
def test_a_search_encodes_each_item_once_after_routing_it(small, method, passes, monkeypatch):
    folder, examples = run(flags := small("siglip", method)), saved_scenes(flags)
    model = api.load(folder)
    encode, counts = Backbone.encode, {"image": 0, "text": 0}

    def counting(self, modality, *rest):
        embeddings = encode(self, modality, *rest)
        counts[modality] += len(embeddings)
        return embeddings

    monkeypatch.setattr(Backbone, "encode", counting)
    gallery = model.gallery([f"{row}.png" for row in range(len(examples))])
    for number in range(3):
        assert len(model.search([f"dog {number}", f"car {number}"], gallery, k=4)[1].images) == 4
    assert counts == {"image": passes * len(examples), "text": passes * 6}


def test_ground_pairs_images_with_texts_and_each_track_refuses_the_others_calls(small):
    scores, examples = api.run(**(flags := small("owlvit"))), saved_scenes(flags)
    model = api.load(scores.folder)
    found = model.ground([f"{row}.png" for row in range(20)], [e.text.words for e in examples])
    corners = np.array([[box.corners for box in own.boxes] for own in found])
    assert corners == pytest.approx(scores.outcome(1, "test", "box", "boxes"), abs=0.05)
    assert [own.image for own in model.ground("3.png", ["dog", "cat"])] == ["3.png", "3.png"]
    with pytest.raises(BenchmarkError, match="2 images and 3 texts make no pairs"):
        model.ground(["1.png", "2.png"], ["a", "b", "c"])
    with pytest.raises(BenchmarkError, match="is a grounding run"):
        model.search("dog", "1.png")

    Path("pairs.csv").write_text(f"Image,Text\n5.png,{examples[5].text.words}\n2.png,dog\n")
    first, second = map(
        json.loads, call("predict", scores.folder, queries="pairs.csv", top=2)[1].splitlines()
    )
    assert first["boxes"][1]["corners"] == pytest.approx(corners[5, 1], abs=0.1)
    assert (second["image"], second["text"], len(second["boxes"])) == ("2.png", "dog", 2)


def test_predict_takes_a_folder_and_a_file_of_queries_as_people_save_them(small):
    run(small("siglip"))
    photos = Path(shutil.copytree("run/thumbnails", "photos/holiday"))
    (photos / "._1.jpg").write_text("a Mac's metadata")
    (photos / "notes.txt").write_text("no image")
    Path("queries.txt").write_bytes("\ufeffa red  car\r\n\r\n café \r\n".encode())
    status, out, err = call("predict", "run", image="photos", queries="queries.txt", top=3)
    assert status == 0, err
    first, second = map(json.loads, out.splitlines())
    alone = json.loads(call("predict", "run", image="photos", text="a red car")[1])
    assert [image["image"] for image in first["images"]] == [
        image["image"] for image in alone["images"][:3]
    ]
    assert len(alone["images"]) == len(list(Path("run/thumbnails").iterdir()))
    assert second["text"] == "café"
    Path("empty").mkdir()
    assert "no image in empty" in refusal("predict", "run", image="empty", text="dog")
    assert "Give either --image" in refusal("predict", "run", text="dog")
