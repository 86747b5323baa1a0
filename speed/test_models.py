"""Training, routing and evaluation of each backbone and method, beside the plain alternative."""

import pytest
import torch
from torchvision.ops import deform_conv2d

from benchmark.backbones.encoding import encode_all
from benchmark.backbones.glip.deform import Sampling, neighbours_of_taps, read_taps
from benchmark.backbones.glip.head import as_cells
from benchmark.compute.runtime import Runtime
from benchmark.config import catalog
from benchmark.config.classes import method_class
from benchmark.config.resolve import resolve
from benchmark.data.examples import tower_input
from benchmark.data.loading import load_dataset
from benchmark.engine.launch import run
from benchmark.routing.kmeans import NearestCentre
from benchmark.utils.storage import Cache
from methods._hubness import Hubness, thinned
from speed.plain import PLAIN, Plain
from tests.support import parts
from tests.support.parts import BACKBONES

_SUITES = {
    "owlvit": "scenes",
    "glip": "scenes",
    "siglip": "scenes-retrieval",
    "clip": "scenes-retrieval",
}
_METHODS = list(catalog.entries("method"))
_LARGE = 512 if torch.cuda.is_available() else 16


@pytest.fixture(scope="module", params=BACKBONES)
def backbone(request):
    return request.param


@pytest.fixture(params=["small", "large"])
def size(request):
    return 2 if request.param == "small" else _LARGE


@pytest.fixture
def flags(weights, tmp_path):
    def of(backbone, method, size, **more):
        chosen = {
            "backbone": backbone,
            "method": method,
            "suite": _SUITES[backbone],
            "weights": weights(backbone),
        }
        sizes = {"tasks": 1, "dataset.train_cap": size, "dataset.test_cap": size}
        return (
            chosen | sizes | {"cache": str(tmp_path / "cache"), "out": str(tmp_path / "run")} | more
        )

    return of


@pytest.mark.parametrize("method", [m for m in _METHODS if method_class(m).trains])
def test_training(measure, flags, backbone, method, size):
    built = parts.build(flags(backbone, method, size))
    trainer = built.trainer(built.begin())
    losses = measure(
        lambda: trainer.run_epoch(0, lambda _: None), size, built.backbone.runtime.precision
    )
    assert sum(losses.values()) > 0


def test_routing(measure, flags, backbone, size):
    """The same for every method."""
    built = parts.build(flags(backbone, "lpi_p", size))

    def route(modality):
        items = [tower_input(example, modality)[1] for example in built.examples("test")]
        features = encode_all(built.backbone, modality, items, None)
        router = NearestCentre(modality, 0)
        router.keys = [features[:5]] * 12
        return router.route(features)

    routes = measure(
        lambda: list(map(route, built.track.directions)), size, built.backbone.runtime.precision
    )
    assert len(routes[0]) == size


@pytest.mark.parametrize("method", _METHODS)
def test_evaluation(measure, flags, backbone, method, size):
    built = parts.build(flags(backbone, method, size))
    track, expert = built.track, built.begin()

    features = built.features(expert, built.examples("test"))

    def outputs(modality):
        inputs = [track.input_of(e, modality)[1] for e in built.examples("test")]
        return track.outputs(modality, inputs, expert, features.get(modality))

    found = measure(
        lambda: list(map(outputs, track.directions)), size, built.backbone.runtime.precision
    )
    assert len(found[0]) == size


def plain_run(flags):
    settings = resolve(flags)
    return PLAIN[settings.backbone](settings), load_dataset(settings, Cache(settings.cache), True)


@pytest.mark.parametrize("phase", ["training", "routing", "evaluation"])
@pytest.mark.parametrize("name", PLAIN)
def test_plain(measure, flags, name, phase, size):
    plain, dataset = plain_run(flags(name, "lpi_m", size))
    expert, examples = plain.new_expert(), dataset.splits["train"][dataset.tasks[0]]
    work = {
        "training": lambda: plain.train(expert, examples) or [expert.depth.grad],
        "routing": lambda: [plain.features(m, examples) for m in plain.modalities],
        "evaluation": lambda: [plain.outputs(m, examples, expert) for m in plain.modalities],
    }
    assert measure(work[phase], size, "fp32")[0].any()


@pytest.mark.parametrize("precision", ["auto", "fp32", "plain"])
@pytest.mark.parametrize("name", ["owlvit", "siglip"])
def test_whole_run(measure, flags, name, precision):
    """Twelve tasks and one epoch from a cold cache, loading the model included."""
    whole = flags(name, "lpi_p", _LARGE, tasks=12, **{"dataset.test_cap": _LARGE // 4})
    if precision == "plain":
        assert measure(lambda: Plain.run(*plain_run(whole)), 1) > 0
    else:
        assert measure(
            lambda: run(resolve(whole | {"precision": precision})), 1
        ).provenance.finished


@pytest.mark.parametrize("kind", ["auto", "fp32", "torchvision"])
@pytest.mark.parametrize("side", [14, 56])
def test_deformable_convolution(measure, kind, side):
    """Forward and backward on one level. No library has the rest of GLIP to compare with."""
    runtime = Runtime("auto", "fp32" if kind == "torchvision" else kind)
    maps = [
        torch.randn(1, n, side, side, device=runtime.device, requires_grad=True)
        for n in (256, 18, 9)
    ]
    kernel = torch.randn(256, 256, 3, 3, device=runtime.device)
    runtime.mark_constant([matrix := kernel.flatten(1).to(runtime.dtype, copy=True)])
    sampling = runtime.upload(Sampling.of_map(side, side, stride=1))

    def forward():
        if kind == "torchvision":
            return deform_conv2d(*maps[:2], kernel, padding=1, mask=maps[2])
        cells, offsets, mask = (as_cells([planes]) for planes in maps)
        with runtime.autocast():
            read = neighbours_of_taps(sampling, offsets, mask)
            return torch.nn.functional.linear(read_taps(cells.to(runtime.dtype), *read), matrix)

    assert measure(lambda: torch.autograd.grad(forward().sum(), maps), 1, rounds=5)[0].any()


@pytest.mark.parametrize("texts", [2_500, 250_000])
def test_hubness(measure, texts):
    """LPI+'s fit for both modalities, on embeddings of its width with CLIP."""
    width = 3 * 512
    images, captions = (torch.randn(count, width) / width**0.5 for count in (texts // 5, texts))

    def fit():
        Hubness(width).fit(thinned(images), queries=thinned(captions))
        hubness = Hubness(width)
        hubness.fit(thinned(captions), queries=thinned(images))
        return hubness

    assert measure(fit, 1).centres.any()
