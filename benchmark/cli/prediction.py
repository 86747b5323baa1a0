"""`predict`: a trained run's answers as JSON, and a picture of its boxes."""

import io
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from PIL import ImageDraw

from benchmark.data.given_inputs import read_images
from benchmark.data.readers.user_table import images_and_texts
from benchmark.engine.model import Boxes, Matches, Model
from benchmark.engine.stored_run import StoredRun
from benchmark.errors import BenchmarkError
from benchmark.runs.results import BOX_COLOURS
from benchmark.utils.storage import Cache, digest, read_text, write_atomically

_TABLES = (".csv", ".tsv", ".jsonl")
_MOST_QUERY_BYTES = 2**28
_BEST_OF_MANY = 10


def predict(arguments: Namespace) -> None:
    """One --text gives one JSON object. Anything more gives a line for each query."""
    images, texts = _inputs(arguments)
    run = StoredRun(arguments.run, arguments.flags)
    model = Model(run)
    if arguments.picture:
        is_one_query = not arguments.queries and len(read_images(images, run.cache)) == 1
        if not (is_one_query and model.track == "grounding"):
            raise BenchmarkError("--picture draws the boxes of one --text in one --image.")
    answers: list[dict[str, Any]]
    if model.track == "retrieval":
        gallery = model.gallery(list(dict.fromkeys(images)))
        top = arguments.top or (_BEST_OF_MANY if arguments.queries else len(gallery.images))
        answers = [_ranking(matches) for matches in model.search(texts, gallery, top)]
    else:
        found = model.ground(images, texts)
        answers = [_located(boxes, arguments.top) for boxes in found]
        if len(found) == 1 and not arguments.queries:
            answers[0]["picture"] = str(_draw(found[0], arguments.picture, run.cache))
    is_single = len(answers) == 1 and not arguments.queries
    for answer in answers:
        print(json.dumps(answer, indent=2 if is_single else None))


def _inputs(arguments: Namespace) -> tuple[list[Path], list[str]]:
    path = arguments.queries
    is_table = path is not None and path.suffix.lower() in _TABLES
    if is_table == bool(arguments.image):
        raise BenchmarkError("Give either --image, or --queries with a table of images and texts.")
    if is_table:
        table, pairs = images_and_texts(path)
        return [table.parent / image for image, _ in pairs], [text for _, text in pairs]
    return arguments.image, _lines(path) if path else [arguments.text]


def _lines(path: Path) -> list[str]:
    lines = [line.strip() for line in read_text(path, _MOST_QUERY_BYTES).split("\n")]
    if not any(lines):
        raise BenchmarkError(f"{path} holds no query.")
    return [line for line in lines if line]


def _ranking(matches: Matches) -> dict[str, Any]:
    images = [match._asdict() | {"score": round(match.score, 6)} for match in matches.images]
    return matches._asdict() | {"images": images}


def _located(found: Boxes, top: int | None) -> dict[str, Any]:
    boxes = [
        {"corners": [round(value, 1) for value in box.corners], "score": round(box.score, 6)}
        for box in found.boxes[:top]
    ]
    return found._asdict() | {"boxes": boxes}


def _draw(found: Boxes, target: Path | None, cache: Cache) -> Path:
    """Write the photo as a PNG file, with the best box drawn last."""
    if target and target.exists() and target.samefile(found.image):
        raise BenchmarkError(f"--picture {target} would overwrite the image itself.")
    (photo,) = read_images(found.image, cache)
    image = photo.open()
    scale = image.width / photo.size[0]  # A very large photo opens smaller.
    line_width = max(2, max(image.size) // 200)
    draw = ImageDraw.Draw(image)
    for box, colour in reversed(list(zip(found.boxes, BOX_COLOURS, strict=False))):
        left, top, right, bottom = (scale * value for value in box.corners)
        corners = min(left, right), min(top, bottom), right, bottom
        draw.rectangle(corners, outline=colour, width=line_width)
    png = io.BytesIO()
    image.save(png, "PNG")
    target = target or Path(f"prediction-{digest(png.getvalue())[:8]}.png")
    write_atomically(target, png)
    return target
