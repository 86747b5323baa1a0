"""Training on 640 x 480 photos with CLIP B/32: loading alone, and beside transformers with peft."""

import csv

import pytest
import torch
from PIL import Image

from benchmark.config.resolve import resolve
from benchmark.engine.batches import Batches
from benchmark.engine.launch import Launch
from speed.peft_peer import Peer, converted_weights
from tests.support import parts, seeded

_PHOTOS = 512 if torch.cuda.is_available() else 32
_NAME = "ViT-B-32-quickgelu"
_LAST_FOUR_LAYERS = {"options.layers": 4, "options.mlp": False, "options.maps": False}


def save_photos(folder, count, tasks=1):
    """Smooth noise, with a fifth as many photos again for testing."""
    rows = [("image", "text", "task", "split")]
    for number in range(tasks * (count + count // 5)):
        cells = seeded.stream("photo", number).randint(0, 256, (60, 80, 3)).astype("uint8")
        Image.fromarray(cells).resize((640, 480)).save(folder / f"{number}.jpg", quality=90)
        words = f"photo {number} of a dog" + " on the grass" * (number % 4)
        split = "train" if number < tasks * count else "test"
        rows.append((f"{number}.jpg", words, f"task {number % tasks}", split))
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    (folder / "own.yaml").write_text("track: retrieval\nbackbone: clip")
    weights = seeded.save_clip(folder / "clip.safetensors", _NAME)
    named = {"suite": folder / "own.yaml", "data": folder, "weights": weights}
    return {name: str(path) for name, path in named.items()} | {"model.architecture": _NAME}


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    yield save_photos(folder, _PHOTOS) | {"cache": str(folder / "cache")}
    (folder / "clip.safetensors").unlink()


@pytest.mark.parametrize("epoch", ["first", "later"])
@pytest.mark.parametrize("workers", [1, 2, 8])
@pytest.mark.parametrize("recipe", ["standard", "paper"])
def test_loading(measure, flags, recipe, workers, epoch):
    """The paper's recipe crops and mirrors."""
    built = parts.build(flags | {"method": "lora", "recipe": recipe, "batch_size": 4})
    built.backbone.runtime.workers = workers
    expert = built.begin()
    batches = Batches(built.track, built.examples(), {})

    def load(number):
        return sum(len(b.texts) for b in batches.load(batches.rows_of(number), number, expert))

    if epoch == "later":
        load(1)
    assert measure(lambda: load(0), _PHOTOS) == _PHOTOS


@pytest.mark.parametrize("side", ["ours", "peft"])
@pytest.mark.parametrize(("method", "epochs"), [("lora", 3), ("finetune", 3), ("lpi_plus", 10)])
def test_a_task(measure, flags, tmp_path, method, epochs, side):
    options = _LAST_FOUR_LAYERS if method == "lpi_plus" else {}
    settings = resolve(flags | {"method": method, "epochs": epochs} | options)
    if side == "ours":
        runner = Launch(settings).runner
        expert = runner.learner.begin(runner.dataset.tasks[0])

        def train():
            trainer = runner.training.begin(runner.method, 0, expert)
            return [trainer.run_epoch(e, lambda _: None) for e in range(epochs)][-1]["contrastive"]
    else:
        peer = Peer(settings, converted_weights(settings, tmp_path))
        peer.begin(0)
        (examples,) = Launch(settings).dataset.splits["train"].values()

        def train():
            return peer.train(examples)

    assert measure(train, epochs * _PHOTOS) >= 0
