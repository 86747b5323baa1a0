import os
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from benchmark.verification.miniatures import save_owlvit, save_siglip
from tests.support import miniatures, seeded
from tests.support.parts import WITHOUT_DEPTH

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("BENCHMARK_SAMPLES"):
        pytest.skip("BENCHMARK_SAMPLES does not name the folder of real photos")
    return Path(os.environ["BENCHMARK_SAMPLES"]).absolute() / "data"


@pytest.fixture(scope="session")
def glip_weights(tmp_path_factory):
    """The full-size seeded checkpoint of a salt."""
    folder = tmp_path_factory.mktemp("glip")
    yield cache(lambda salt="A": seeded.save_glip(folder / f"{salt}.pth", salt))
    for path in folder.iterdir():
        path.unlink()


@pytest.fixture(scope="session")
def glip_vocabulary(tmp_path_factory):
    """A folder for --model.tokenizer, so that the GPU's tests need no download."""
    return seeded.save_vocabulary(tmp_path_factory.mktemp("vocabulary"))


@pytest.fixture(scope="session")
def small(tmp_path_factory, glip_weights, glip_vocabulary):
    """Flags for a quick float32 CPU run of a backbone on seeded weights."""
    shared_cache = tmp_path_factory.mktemp("cache")

    @cache
    def of_backbone(name):
        if name == "glip":
            files = {"weights": glip_weights(), "model.tokenizer": glip_vocabulary}
            return files | {"suite": "tiny", "model.image_size": 256}
        folder = tmp_path_factory.mktemp(name)
        common = {"prompts.depth": 3, "model.image_size": "null", "suite": "tiny-retrieval"}
        if name == "clip":
            weights = miniatures.save_miniature_clip(folder)
            return common | {"weights": weights, "model.architecture": miniatures.CLIP_NAME}
        if name == "siglip":
            return common | {"weights": save_siglip(folder, 3)}
        return common | {"weights": save_owlvit(folder, 3), "suite": "tiny"}

    def flags(backbone, method="lpi_p", **more):
        base = {"backbone": backbone, "method": method, "precision": "fp32", "device": "cpu"}
        merged = base | {"cache": shared_cache} | of_backbone(backbone)
        if method in WITHOUT_DEPTH:
            merged.pop("prompts.depth", None)
        merged |= more
        return {name: str(value) for name, value in merged.items()}

    return flags


@pytest.fixture(autouse=True)
def _away_from_home(tmp_path, monkeypatch):
    """No test writes to the checkout or to the user's own cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
