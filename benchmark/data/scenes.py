"""Generated scenes: three coloured icons side by side, with captions or referring expressions."""

import hashlib
import random
from typing import NamedTuple

from PIL import Image

from benchmark.data.examples import TRAIN, Example, Text
from benchmark.data.glyphs import OBJECTS, silhouette
from benchmark.errors import BenchmarkError

SIDE = 384
MOST_SCENES = 2000  # a task and split; there are only so many distinct scenes

_COLOURS = {
    "red": (215, 35, 35),
    "green": (30, 150, 60),
    "blue": (35, 80, 215),
    "yellow": (235, 200, 20),
    "purple": (135, 50, 175),
    "black": (25, 25, 25),
}
_PLACES = ("left", "middle", "right")
_AT = {"left": "on the left", "middle": "in the middle", "right": "on the right"}
_KINDS = ("position", "colour", "position", "misspelt", "long")

Content = tuple[tuple[str, str], ...]  # (name, colour) from left to right


class Thing(NamedTuple):
    name: str
    icon: str
    colour: str
    box: tuple[int, int, int, int]


class Scene(NamedTuple):
    id: str
    background: tuple[int, int, int]
    things: tuple[Thing, ...]  # from left to right

    @property
    def size(self) -> tuple[int, int]:
        return SIDE, SIDE

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.background, self.things)).encode()).hexdigest()

    def open(self, least_side: int | None = None) -> Image.Image:
        image = Image.new("RGB", self.size, self.background)
        for thing in self.things:
            x, y, width, height = thing.box
            mask = silhouette(thing.icon).resize((width, height), Image.Resampling.BILINEAR)
            image.paste(_COLOURS[thing.colour], (x, y), mask)
        return image


def generate(track: str, task: str, split: str, count: int | None, seed: int) -> list[Example]:
    """`count` scenes with one text each. A smaller count gives the first of a larger one."""
    count = count or MOST_SCENES
    if count > MOST_SCENES:
        raise BenchmarkError(f"Generated tasks hold at most {MOST_SCENES} scenes, not {count}.")
    rng = random.Random(f"{seed} {track} {task} {split}")
    examples: list[Example] = []
    captioned = set()
    while len(examples) < count:
        kind = _KINDS[len(examples) % len(_KINDS)] if track == "grounding" else None
        content = _content(task, kind, rng)
        # Each possible content belongs to training or to testing, never to both.
        for_training = hashlib.sha256(f"{seed} {content}".encode()).digest()[0] % 2 == 0
        if for_training != (split == TRAIN) or content in captioned:
            continue
        scene = _arrange(f"{task}-{split}-{len(examples)}", task, content, rng)
        if kind:
            examples.append(_refer(scene, task, kind, rng))
        else:
            captioned.add(content)  # A caption must fit one scene only.
            examples.append(Example(scene, Text(_caption(scene)), task))
    return examples


def _content(task: str, kind: str | None, rng: random.Random) -> Content:
    """For an expression, two things share a name, and differ in colour only if it names one."""
    names = rng.sample(list(OBJECTS[task]), 3)
    colours = rng.sample(list(_COLOURS), 3)
    if kind:
        names[1] = names[0]
        colours[1] = colours[1] if kind == "colour" else colours[0]
    return tuple(rng.sample(list(zip(names, colours, strict=True)), 3))


def _arrange(name: str, task: str, content: Content, rng: random.Random) -> Scene:
    column = SIDE // 3
    things = []
    for place, (thing, colour) in enumerate(content):
        icon = OBJECTS[task][thing]
        mask = silhouette(icon)
        scale = rng.uniform(0.8, 0.9) * column / max(mask.size)
        width = round(mask.width * scale)
        height = round(mask.height * scale)
        x = place * column + rng.randint(2, column - width - 2)
        y = rng.randint(SIDE // 8, SIDE * 7 // 8 - height)
        things.append(Thing(thing, icon, colour, (x, y, width, height)))
    red, green, blue = (rng.randint(220, 255) for _ in range(3))
    return Scene(name, (red, green, blue), tuple(things))


def _refer(scene: Scene, task: str, kind: str, rng: random.Random) -> Example:
    """An expression for one of the two things that share a name."""
    names = [thing.name for thing in scene.things]
    twins = [index for index, name in enumerate(names) if names.count(name) > 1]
    index = rng.choice(twins)
    target = scene.things[index]
    place = "left" if index == twins[0] else "right"
    if kind == "position":
        words = rng.choice([f"{place} {target.name}", f"{target.name} {_AT[place]}"])
    elif kind == "colour":
        words = f"{target.colour} {target.name}"
    elif kind == "misspelt":
        words = f"{place} {_misspell(target.name, rng)}"
    else:
        other = next(thing for thing in scene.things if thing.name != target.name)
        words = (
            f"the {target.name} {_AT[place]} in the picture with the {other.colour} {other.name}"
        )
    return Example(scene, Text(words), task, target.box, kind)


def _misspell(name: str, rng: random.Random) -> str:
    """Double a letter, or swap it with the next."""
    at = rng.choice([i for i in range(1, len(name)) if " " not in name[i - 1 : i + 1]])
    doubled = name[:at] + name[at] + name[at:]
    swapped = name[: at - 1] + name[at] + name[at - 1] + name[at + 1 :]
    return rng.choice([doubled, swapped]) if at > 1 and swapped != name else doubled


def _caption(scene: Scene) -> str:
    parts = [f"{thing.colour} {thing.name}" for thing in scene.things]
    return ", ".join(f"{part} {_AT[place]}" for part, place in zip(parts, _PLACES, strict=True))
