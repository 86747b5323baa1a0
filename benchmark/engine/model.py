"""A trained run as a model to use. It routes and scores each query as evaluation does."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from benchmark.backbones.encoding import encode_all
from benchmark.data.examples import Picture, Text
from benchmark.data.given_inputs import Images, Texts, listed_texts, read_images, read_texts
from benchmark.engine.serving import checked_routes, main_routes, serve
from benchmark.engine.stored_run import StoredRun
from benchmark.errors import BenchmarkError
from benchmark.routing import NO_TASK
from benchmark.settings import Modality
from benchmark.tracks.ranks import SCORES_AT_ONCE

Tasks = list[str | None]  # each query's route; None for the frozen model, or if nothing is routed


class Gallery(NamedTuple):
    """Images that have been encoded once, for any number of searches."""

    images: list[str]  # each one's path, or else its place in the list that was given
    tasks: Tasks
    embeddings: NDArray[np.float32]


class Match(NamedTuple):
    image: str
    task: str | None
    score: float  # the cosine


class Matches(NamedTuple):
    text: str
    task: str | None
    images: list[Match]  # the best first


class Box(NamedTuple):
    corners: tuple[float, float, float, float]  # left, top, right, bottom, in the image's pixels
    score: float


class Boxes(NamedTuple):
    image: str
    text: str
    task: str | None
    boxes: list[Box]  # the best first


class Model:
    """Images are paths, folders or PIL images. One image or text can stand for a list of one."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self.tasks = run.tasks
        self.track = run.settings.track

    def embed_images(self, images: Images) -> NDArray[np.float32]:
        """A unit-length row for each image."""
        return self.gallery(images).embeddings

    def embed_texts(self, texts: Texts) -> NDArray[np.float32]:
        """A unit-length row for each text."""
        return self._embed("text", self._texts(texts))[1].numpy()

    def gallery(self, images: Images) -> Gallery:
        pictures = read_images(images, self._run.cache)
        tasks, embeddings = self._embed("image", pictures)
        return Gallery([picture.id for picture in pictures], tasks, embeddings.numpy())

    def search(self, texts: Texts, gallery: Gallery | Images, k: int = 10) -> list[Matches]:
        """For each text, the k best images."""
        if k < 1:
            raise BenchmarkError(f"A search gives at least one image, not {k}.")
        words = listed_texts(texts)
        read = self._texts(words)  # Both inputs are checked before either is encoded.
        if not isinstance(gallery, Gallery):
            gallery = self.gallery(gallery)
        tasks, queries = self._embed("text", read)
        images = torch.from_numpy(gallery.embeddings)
        found = []
        for part in queries.split(max(1, SCORES_AT_ONCE // max(1, len(images)))):
            scores, rows = (part @ images.T).topk(min(k, len(images)))
            for best in map(zip, rows.tolist(), scores.tolist(), strict=True):
                found.append([Match(gallery.images[n], gallery.tasks[n], s) for n, s in best])
        return [Matches(*answer) for answer in zip(words, tasks, found, strict=True)]

    def ground(self, images: Images, texts: Texts) -> list[Boxes]:
        """The boxes of each text in its image. A single image or text goes with all the others."""
        self._require("grounding", "finds no boxes")
        words = listed_texts(texts)
        pictures = read_images(images, self._run.cache)
        if len(pictures) == 1:
            pictures *= len(words)
        elif len(words) == 1:
            words *= len(pictures)
        if len(pictures) != len(words):
            raise BenchmarkError(f"{len(pictures)} images and {len(words)} texts make no pairs.")
        if not words:
            return []
        read = self._texts(words)
        pairs = list(zip(pictures, read, strict=True))
        tasks, found = self._answer("image", {"image": pictures, "text": read}, pairs)
        return [
            Boxes(picture.id, text, task, _in_pixels(boxes, picture))
            for picture, text, task, boxes in zip(pictures, words, tasks, found, strict=True)
        ]

    def _require(self, track: str, otherwise: str) -> None:
        if self.track != track:
            raise BenchmarkError(f"This is a {self.track} run, so it {otherwise}.")

    def _texts(self, texts: Texts) -> list[Text]:
        return read_texts(listed_texts(texts), self._run.settings.dataset.clean_captions)

    def _embed(self, modality: Modality, items: Sequence[Any]) -> tuple[Tasks, Tensor]:
        self._require("retrieval", "has no embeddings to search. Use `ground`")
        if not items:
            width = self._run.track.backbone.feature_widths[modality]
            return [], self._frozen_outputs(modality, torch.empty(0, width))
        return self._answer(modality, {modality: items}, items)

    def _frozen_outputs(self, modality: Modality, features: Tensor) -> Tensor:
        last_expert = self._run.learner.method.expert(self.tasks[-1])
        return self._run.track.frozen_outputs(modality, features, last_expert)

    def _answer(
        self, modality: Modality, items: Mapping[Modality, Sequence[Any]], inputs: Sequence[Any]
    ) -> tuple[Tasks, Tensor]:
        """Each input's task and output. `items` are what each tower sees of the inputs."""
        track = self._run.track
        learner = self._run.learner

        @cache
        def features(tower: Modality) -> Tensor:
            """Equal items are encoded once, as an image with several expressions is."""
            row_of = {item: row for row, item in enumerate(dict.fromkeys(items[tower]))}
            distinct = encode_all(track.backbone, tower, list(row_of), None)
            return distinct[[row_of[item] for item in items[tower]]]

        def outputs_of(route: int, rows: Tensor) -> Tensor:
            expert = None if route == NO_TASK else learner.method.expert(self.tasks[route])
            if expert is None and track.outputs_are_features:
                return self._frozen_outputs(modality, features(modality)[rows])
            unprompted = features(modality)[rows] if expert and expert.reads_features else None
            return track.outputs(
                modality, [inputs[row] for row in rows.tolist()], expert, unprompted
            )

        router = learner.routers.get(modality)
        routes = torch.full((len(inputs),), len(self.tasks) - 1)
        if router:
            routes = checked_routes(router, track.router_input(modality, features))
        tasks = [
            self.tasks[route] if router and route != NO_TASK else None
            for route in main_routes(routes).tolist()
        ]
        return tasks, serve(track, routes, outputs_of)


def _in_pixels(found: Tensor, picture: Picture) -> list[Box]:
    found = found[found.any(1)]  # An absent box is all zeros.
    corners = found[:, :4] * torch.tensor([*picture.size, *picture.size])
    scores = found[:, 4].tolist()
    return [Box(tuple(box), score) for box, score in zip(corners.tolist(), scores, strict=True)]
