"""`predict`: answer one text with a trained run, routed as in its evaluation."""

import io
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from PIL import ImageDraw
from torch import Tensor

from benchmark import catalog, progress
from benchmark.boxes import BOX_COLOURS
from benchmark.data.checks import text_fault
from benchmark.data.examples import Text
from benchmark.data.photos import Photo, check_photos
from benchmark.data.selection import clean_caption
from benchmark.encoding import encode_all
from benchmark.errors import BenchmarkError
from benchmark.launch import build_learner, weights_digest
from benchmark.method_source import method_class, method_digest
from benchmark.resolve import Layer, resolve
from benchmark.runs.results import CONFIG, Results
from benchmark.runtime import Runtime
from benchmark.settings import Modality
from benchmark.storage import Cache, digest, write_atomically
from benchmark.tracks import TRACKS
from benchmark.yaml_files import plain_key

FLAGS = ("method", "weights", "model.tokenizer", "device", "precision", "cache")


def _with_method(flags: dict[str, Any], results: Results) -> dict[str, Any]:
    """A run is data, so it never chooses what outside code is loaded."""
    if fixed := [name for name in flags if plain_key(name) not in FLAGS]:
        raise BenchmarkError(f"The run fixes --{fixed[0]}. `predict` takes {', '.join(FLAGS)}.")
    name = results.provenance.identity["method"]
    if name in catalog.entries("method"):
        return flags | {"method": name}
    if "method" not in flags:
        raise BenchmarkError(f"This run's method, {name}, is not built in. Give it with --method.")
    return flags


class Predictor:
    def __init__(self, folder: Path, flags: dict[str, Any]) -> None:
        results = Results(folder)
        if results.provenance.imported or not results.tasks:
            raise BenchmarkError(f"{folder} holds no learned task to predict with.")
        if results.provenance.trained_parameters and not (folder / "weights").is_dir():
            raise BenchmarkError(f"{folder} was kept without its weights, so it cannot predict.")
        self.tasks, stored = results.tasks, Layer.read(folder / CONFIG)
        # The run's own suite file may be gone, and its config overrides any other suite's settings.
        flags = _with_method(flags, results)
        fresh = {"suite": "demo", "precision": "auto", "method": flags["method"]}
        stored = stored._replace(content={**stored.content, **fresh})
        self.settings = settings = resolve({"dataset.related": []} | flags, stored, shared=True)
        self.cache, backbone_class = (
            Cache(settings.cache),
            catalog.backbone_class(settings.backbone),
        )
        files = backbone_class.locate(settings)
        if weights_digest(files, self.cache) != results.provenance.identity["digest.weights"]:
            raise BenchmarkError(f"{files[0]} is not the backbone that {folder} was trained on.")
        self.backbone = backbone_class(
            settings, files, Runtime(settings.device, settings.precision)
        )
        self.track = TRACKS[settings.track](self.backbone)
        kind = method_class(settings.method)
        if method_digest(kind) != results.provenance.identity["digest.method source"]:
            progress.note(f"The method's code has changed since it wrote {folder}.")
        learner = build_learner(kind, settings, self.backbone, self.tasks)
        learner.restore(folder, self.tasks)
        self.method = learner.method
        self.routers = learner.routers

    def predict(self, paths: Sequence[Path], words: str, picture: Path | None) -> dict[str, Any]:
        if fault := text_fault(words):
            raise BenchmarkError(f"--text cannot be {fault}.")
        words = clean_caption(words, self.settings.dataset.clean_captions)
        text, photos = Text(" ".join(words.split())), self._photos(paths)
        if not self.track.has_boxes:
            return self._rank(photos, text)
        if len(photos) > 1:
            raise BenchmarkError("A grounding run takes one --image.")
        return self._ground(photos[0], text, picture)

    def _photos(self, paths: Sequence[Path]) -> list[Photo]:
        photos, names = [], [str(path.absolute()) for path in paths]
        checked = check_photos(set(names), Path.cwd(), self.cache)
        for path, name in zip(paths, names, strict=True):
            if isinstance(facts := checked[name], Exception):
                raise BenchmarkError(f"Cannot read {path}: {facts}.")
            photos.append(facts.photo(str(path), name, None, published=False))
        return photos

    def _answer(
        self, modality: Modality, items: Mapping[Modality, Sequence[Any]], inputs: Sequence[Any]
    ) -> list[tuple[str | None, Tensor]]:
        """Each input's task and output. `items` are what each tower sees of the inputs."""
        features = cache(lambda tower: encode_all(self.backbone, tower, items[tower], None))
        routes = torch.full((len(inputs),), len(self.tasks) - 1)
        if router := self.routers.get(modality):
            routes = router.route(self.track.router_input(modality, features))
        answers: dict[int, tuple[str | None, Tensor]] = {}
        for route in routes.unique().tolist():
            task, rows = self.tasks[route], (routes == route).nonzero()[:, 0].tolist()
            expert = self.method.expert(task)
            read = features(modality)[rows] if expert and expert.reads_features else None
            outputs = self.track.outputs(modality, [inputs[row] for row in rows], expert, read)
            for row, output in zip(rows, outputs, strict=True):
                answers[row] = task if router else None, output
        return [answers[row] for row in range(len(inputs))]

    def _rank(self, photos: list[Photo], text: Text) -> dict[str, Any]:
        ((text_task, query),) = self._answer("text", {"text": [text]}, [text])
        images: list[dict[str, Any]] = [
            {"image": photo.id, "task": task, "score": round(float(embedding @ query), 6)}
            for photo, (task, embedding) in zip(
                photos, self._answer("image", {"image": photos}, photos), strict=True
            )
        ]
        return {"task": text_task, "images": sorted(images, key=lambda image: -image["score"])}

    def _ground(self, photo: Photo, text: Text, picture: Path | None) -> dict[str, Any]:
        ((task, found),) = self._answer(
            "image", {"image": [photo], "text": [text]}, [(photo, text)]
        )
        found = found[found.any(1)] * torch.tensor([*photo.size, *photo.size, 1])
        draw = ImageDraw.Draw(image := photo.open())
        on_image = found[:, :4] * image.width / photo.size[0]  # A very large photo opens smaller.
        for box, colour in reversed(list(zip(on_image.tolist(), BOX_COLOURS, strict=False))):
            draw.rectangle(
                [*map(min, box[:2], box[2:4]), *box[2:4]],
                outline=colour,
                width=max(2, max(image.size) // 200),
            )
        image.save(drawn := io.BytesIO(), "PNG")
        if picture and picture.exists() and picture.samefile(photo.path):
            raise BenchmarkError(f"--picture {picture} would overwrite the image itself.")
        picture = picture or Path(f"prediction-{digest(drawn.getvalue())[:8]}.png")
        write_atomically(picture, drawn)
        boxes = [
            {"corners": [round(v, 1) for v in box], "score": round(score, 6)}
            for *box, score in found.tolist()
        ]
        return {"task": task, "boxes": boxes, "picture": str(picture)}
