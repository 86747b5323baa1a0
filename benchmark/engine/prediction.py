"""`predict`: answer one text with a trained run, routed as in its evaluation."""

import io
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from PIL import ImageDraw
from torch import Tensor

from benchmark.backbones.encoding import encode_all
from benchmark.compute.runtime import Runtime
from benchmark.config import classes
from benchmark.config.classes import backbone_class, method_class
from benchmark.config.resolve import Layer, resolve
from benchmark.config.yaml_files import plain_key
from benchmark.data.checks import text_fault
from benchmark.data.examples import Text
from benchmark.data.photos import Photo, check_photos
from benchmark.data.selection import clean_caption
from benchmark.engine.building import build_learner, weights_digest
from benchmark.engine.serving import checked_routes, main_routes, serve
from benchmark.errors import BenchmarkError, first_few
from benchmark.routing import NO_TASK
from benchmark.runs.identity import source_digests
from benchmark.runs.results import BOX_COLOURS, CONFIG, Results
from benchmark.settings import Modality, Settings
from benchmark.tracks import TRACKS
from benchmark.utils import progress
from benchmark.utils.storage import Cache, digest, write_atomically

# Any other key of a config.yaml could be a condition or a spelling that names code.
SETTINGS = Settings.__struct_fields__
FLAGS = (*classes.KINDS, "weights", "model.tokenizer", "device", "precision", "cache")


def _trusted_names(flags: dict[str, Any], results: Results) -> dict[str, str]:
    """A run is data, so it never chooses what outside code is loaded."""
    names = {}
    for kind in classes.KINDS:
        name = results.provenance.identity[kind]
        if classes.is_built_in(kind, name):
            names[kind] = name
        elif kind in flags:
            names[kind] = classes.locate(kind, str(flags[kind]), Path())
        else:
            raise BenchmarkError(
                f"This run's {kind}, {name}, is not built in. Give it with --{kind}."
            )
    return names


def _stored_settings(results: Results, flags: dict[str, Any]) -> Settings:
    fixed = [name for name in flags if plain_key(name) not in FLAGS]
    router = results.provenance.identity["router"]
    if classes.is_built_in("router", router) and flags.get("router", router) != router:
        fixed.append("router")
    if fixed:
        raise BenchmarkError(f"The run fixes --{fixed[0]}. `predict` takes {', '.join(FLAGS)}.")
    names = _trusted_names(flags, results)
    config = Layer.read(results.folder / CONFIG)
    # The run's own suite file may be gone, and its config overrides any other suite's settings.
    replaced = {"suite": "demo", "precision": "auto"} | names
    content = {name: value for name, value in config.content.items() if name in SETTINGS}
    config = config._replace(content=content | replaced)
    return resolve({"dataset.related": []} | flags | names, config, shared=True)


class Predictor:
    """A run's backbone, experts and routers, loaded again."""

    def __init__(self, folder: Path, flags: dict[str, Any]) -> None:
        results = Results(folder)
        if results.provenance.imported or not results.tasks:
            raise BenchmarkError(f"{folder} holds no learned task to predict with.")
        if results.provenance.trained_parameters and not (folder / "weights").is_dir():
            raise BenchmarkError(f"{folder} was kept without its weights, so it cannot predict.")
        identity = results.provenance.identity
        settings = _stored_settings(results, flags)
        self.settings = settings
        self.tasks = results.tasks
        self.cache = Cache(settings.cache)

        backbone_type = backbone_class(settings.backbone)
        files = backbone_type.locate(settings)
        if weights_digest(files, self.cache) != identity["digest.weights"]:
            raise BenchmarkError(
                f"{first_few(files[:1])} is not the backbone that {folder} was trained on."
            )
        runtime = Runtime(settings.device, settings.precision)
        self.backbone = backbone_type(settings, files, runtime)
        self.track = TRACKS[settings.track](self.backbone)

        for name, now in source_digests(settings).items():
            if now != identity.get(f"digest.{name}"):
                kind = name.removesuffix(" source")
                progress.note(f"The {kind}'s code has changed since it wrote {folder}.")
        method_type = method_class(settings.method)
        planned = len(results.provenance.tasks)
        learner = build_learner(method_type, settings, self.backbone, self.tasks, planned)
        learner.restore(folder, self.tasks)
        self.method = learner.method
        self.routers = learner.routers

    def predict(self, paths: Sequence[Path], words: str, picture: Path | None) -> dict[str, Any]:
        fault = text_fault(words)
        if fault:
            raise BenchmarkError(f"--text cannot be {fault}.")
        words = clean_caption(words, self.settings.dataset.clean_captions)
        text = Text(" ".join(words.split()))
        photos = self._photos(paths)
        if not self.track.has_boxes:
            return self._rank(photos, text)
        if len(photos) > 1:
            raise BenchmarkError("A grounding run takes one --image.")
        return self._ground(photos[0], text, picture)

    def _photos(self, paths: Sequence[Path]) -> list[Photo]:
        photos = []
        names = [str(path.absolute()) for path in paths]
        checked = check_photos(set(names), Path.cwd(), self.cache)
        for path, name in zip(paths, names, strict=True):
            facts = checked[name]
            if isinstance(facts, Exception):
                raise BenchmarkError(f"Cannot read {path}: {facts}.")
            photos.append(facts.photo(str(path), name, None, published=False))
        return photos

    def _answer(
        self, modality: Modality, items: Mapping[Modality, Sequence[Any]], inputs: Sequence[Any]
    ) -> list[tuple[str | None, Tensor]]:
        """Each input's task and output. `items` are what each tower sees of the inputs."""
        features = cache(lambda tower: encode_all(self.backbone, tower, items[tower], None))
        routes = torch.full((len(inputs),), len(self.tasks) - 1)
        router = self.routers.get(modality)
        if router:
            routes = checked_routes(router, self.track.router_input(modality, features))

        def outputs_of(route: int, rows: Tensor) -> Tensor:
            expert = None if route == NO_TASK else self.method.expert(self.tasks[route])
            unprompted = features(modality)[rows] if expert and expert.reads_features else None
            return self.track.outputs(modality, [inputs[row] for row in rows], expert, unprompted)

        tasks = [
            self.tasks[route] if router and route != NO_TASK else None
            for route in main_routes(routes).tolist()
        ]
        return list(zip(tasks, serve(self.track, routes, outputs_of), strict=True))

    def _rank(self, photos: list[Photo], text: Text) -> dict[str, Any]:
        text_task, query = self._answer("text", {"text": [text]}, [text])[0]
        answers = self._answer("image", {"image": photos}, photos)
        images: list[dict[str, Any]] = []
        for photo, (task, embedding) in zip(photos, answers, strict=True):
            score = round(float(embedding @ query), 6)
            images.append({"image": photo.id, "task": task, "score": score})
        images.sort(key=lambda image: -image["score"])
        return {"task": text_task, "images": images}

    def _ground(self, photo: Photo, text: Text, picture: Path | None) -> dict[str, Any]:
        items: dict[Modality, Sequence[Any]] = {"image": [photo], "text": [text]}
        task, found = self._answer("image", items, [(photo, text)])[0]
        found = found[found.any(1)]  # An absent box is all zeros.
        corners = found[:, :4] * torch.tensor([*photo.size, *photo.size])
        scores = found[:, 4]

        if picture and picture.exists() and picture.samefile(photo.path):
            raise BenchmarkError(f"--picture {picture} would overwrite the image itself.")
        png = _draw_boxes(photo, corners)
        picture = picture or Path(f"prediction-{digest(png)[:8]}.png")
        write_atomically(picture, png)
        boxes = [
            {"corners": [round(value, 1) for value in box], "score": round(score, 6)}
            for box, score in zip(corners.tolist(), scores.tolist(), strict=True)
        ]
        return {"task": task, "boxes": boxes, "picture": str(picture)}


def _draw_boxes(photo: Photo, corners: Tensor) -> bytes:
    """The photo as a PNG file, with the best box drawn last."""
    image = photo.open()
    corners = corners * image.width / photo.size[0]  # A very large photo opens smaller.
    line_width = max(2, max(image.size) // 200)
    draw = ImageDraw.Draw(image)
    coloured = list(zip(corners.tolist(), BOX_COLOURS, strict=False))
    for (left, top, right, bottom), colour in reversed(coloured):
        box = min(left, right), min(top, bottom), right, bottom
        draw.rectangle(box, outline=colour, width=line_width)
    png = io.BytesIO()
    image.save(png, "PNG")
    return png.getvalue()
