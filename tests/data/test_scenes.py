import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmark.data.examples import SUPER_CATEGORIES
from benchmark.data.scenes import MOST_SCENES, generate


def contents(examples):
    return [tuple((thing.name, thing.colour) for thing in e.picture.things) for e in examples]


@pytest.mark.parametrize("track", ["grounding", "retrieval"])
def test_training_and_test_scenes_share_no_content(track):
    train, test = (generate(track, "food", split, MOST_SCENES, 0) for split in ("train", "test"))
    assert not set(contents(train)) & set(contents(test))
    assert len({example.picture.digest for example in test}) == MOST_SCENES


def test_a_seed_repeats_and_a_caption_fits_one_scene():
    examples = generate("retrieval", "animal", "test", 300, 0)
    assert examples[:50] == generate("retrieval", "animal", "test", 50, 0)
    assert examples[:50] != generate("retrieval", "animal", "test", 50, 1)
    assert len({example.text for example in examples}) == 300


@settings(max_examples=25)
@given(st.sampled_from(SUPER_CATEGORIES), st.integers(0, 1000))
def test_an_expression_is_true_of_its_box_and_of_no_other(task, seed):
    examples = generate("grounding", task, "test", 5, seed)
    assert {example.kind for example in examples} == {"position", "colour", "misspelt", "long"}
    for scene, text, _, box, kind in examples:
        target = next(thing for thing in scene.things if thing.box == box)
        (twin,) = (thing for thing in scene.things if thing.name == target.name and thing != target)
        if kind == "colour":
            assert target.colour in text.words
            assert twin.colour != target.colour
        else:
            assert ("left" if box[0] < twin.box[0] else "right") in text.words.split()
        x, y, width, height = box
        ink = (np.asarray(scene.open()) != scene.background).any(-1)[y : y + height, x : x + width]
        assert all(edge.any() for edge in (ink[:2], ink[-2:], ink[:, :2], ink[:, -2:]))
