"""The form that every source of data is read into."""

import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from PIL import Image

from benchmark.settings import Modality

Box = tuple[float, float, float, float]  # x, y, width, height in pixels
Spans = tuple[tuple[int, int], ...]  # character ranges, the end excluded

TRAIN = "train"
SPLITS = (TRAIN, "val", "test", "testA", "testB")

SUPER_CATEGORIES = (
    "appliance", "sports", "outdoor", "electronic", "accessory", "indoor",
    "kitchen", "furniture", "vehicle", "food", "animal", "person",
)  # fmt: skip


class Picture(Protocol):
    """A checked photo or a generated scene."""

    @property
    def id(self) -> str: ...

    @property
    def size(self) -> tuple[int, int]: ...

    @property
    def digest(self) -> str:
        """Changes whenever the pixels do."""

    def open(self, least_side: int | None = None) -> Image.Image:
        """The RGB image. It may come smaller if it is very large, or to reach `least_side`."""


class Text(NamedTuple):
    words: str
    spans: Spans | None = None  # the part that names the target, where annotated


class Example(NamedTuple):
    """A caption of a picture, or an expression and the box that it refers to."""

    picture: Picture
    text: Text
    task: str
    box: Box | None = None
    kind: str | None = None  # of a generated expression


Splits = dict[str, dict[str, list[Example]]]  # split -> task -> examples; never an empty list


def task_key(name: str) -> str:
    """What all spellings of one task's name share."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def text_key(words: str) -> str:
    """What texts share that count as the same answer."""
    return " ".join(words.casefold().split())


def tower_input(example: Example, modality: Modality) -> tuple[str, Any]:
    """A key that equal inputs share, and what one tower sees of the example."""
    if modality == "image":
        return example.picture.digest, example.picture
    return example.text.words, Text(example.text.words)


def distinct_inputs(examples: Iterable[Example], modality: Modality) -> dict[str, Any]:
    """What one tower sees of these examples, by key and in order of first appearance."""
    return dict(tower_input(example, modality) for example in examples)
