"""Data loading and ranking, up to the size of COCO."""

import json
import random
import resource
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from benchmark.config.resolve import resolve_data
from benchmark.data.examples import SUPER_CATEGORIES
from benchmark.data.index import read_index
from benchmark.data.loading import load_dataset
from benchmark.data.photos import check_photos
from benchmark.tracks.ranks import Gallery, retrieval_ranks
from benchmark.utils.storage import Cache
from tests.support import formats


def write_coco(root, count):
    """Five captions and 7.2 boxes an image, each box with a polygon of 25 points, as in COCO."""
    rng = random.Random(0)
    polygons = [json.dumps([[round(rng.uniform(0, 480), 2) for _ in range(50)]]) for _ in range(99)]
    categories = [{"id": n, "supercategory": name} for n, name in enumerate(SUPER_CATEGORIES)]
    for split, ids in (("train", range(count * 2 // 3)), ("val", range(count * 2 // 3, count))):
        (root / f"{split}2017").mkdir()
        for number in ids:
            formats.photo(number, (16, 16)).save(root / f"{split}2017/{number:012}.jpg")
        images = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in ids]
        captions = [
            {
                "image_id": n,
                "caption": f"A dog sits on the couch beside remote control {k} of {n}. ",
            }
            for k in range(5)
            for n in ids
        ]
        formats.save_json(
            root / f"captions_{split}2017.json", {"images": images, "annotations": captions}
        )
        boxes = (
            f'{{"id":{n},"image_id":{rng.choice(ids)},"category_id":{rng.randrange(12)},"iscrowd":0,'
            f'"bbox":[1.5,2.5,{rng.randint(2, 400)},80.25],"segmentation":{polygons[n % 99]}}}'
            for n in range(len(ids) * 860 // 120)
        )
        opening = json.dumps({"images": images, "categories": categories})[:-1]
        (root / f"instances_{split}2017.json").write_text(
            f'{opening},"annotations":[{",".join(boxes)}]}}'
        )


@pytest.fixture(scope="module", params=[12_000, 120_000])
def coco(request, tmp_path_factory):
    write_coco(root := tmp_path_factory.mktemp("coco"), request.param)
    yield root
    shutil.rmtree(root)


def _with_peak(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    seconds = time.perf_counter() - start
    return result, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


@pytest.fixture
def measure_alone(measure, benchmark):
    """In a new process, for its peak memory. The time in all includes that process's imports."""

    def timed(*call):
        with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
            result, seconds, peak = measure(lambda: pool.submit(_with_peak, *call).result(), 1)
        benchmark.extra_info.update({"seconds without imports": seconds, "peak GB": peak})
        return result

    return timed


def read(root, step):
    settings, cache = resolve_data({"suite": "coco", "data": str(root)}), Cache(str(root / "cache"))
    if step == "index":
        return len(read_index(settings, cache).annotations.records)
    return sum(queries for _, queries in load_dataset(settings, cache, True).sizes.values())


@pytest.mark.parametrize("visit", ["first", "next"])
@pytest.mark.parametrize("step", ["index", "load"])
def test_annotations(measure_alone, coco, step, visit):
    """These run in order on one cache. `load` adds checking the photos, which are tiny here."""
    assert measure_alone(read, coco, step) > 50_000


@pytest.mark.parametrize("visit", ["first", "next"])
def test_inspect(command, coco, visit):
    assert command("data inspect --suite coco --data", coco, "--cache", coco / "cache-2")


def rank(count):
    images, texts = torch.randn(count, 512), torch.randn(5 * count, 512)
    for embeddings in (images, texts):
        F.normalize(embeddings, out=embeddings)
    gallery = Gallery(torch.arange(5 * count) // 5, torch.arange(5 * count), torch.arange(count))
    return len(retrieval_ranks(images, texts, gallery, by_content=True)[1].rank)


@pytest.mark.parametrize("images", [4_000, 40_000])
def test_ranking(measure_alone, images):
    assert measure_alone(rank, images) == 5 * images


@pytest.mark.parametrize("count", [10, 500])
@pytest.mark.parametrize("step", ["check", "decode"])
def test_photos(measure, tmp_path, step, count):
    paths = [str(tmp_path / f"{number}.jpg") for number in range(count)]
    grain = torch.randint(256, (480, 640, 3), dtype=torch.uint8).numpy()
    for path in paths:
        Image.fromarray(grain).save(path)

    def check():
        return check_photos(paths, tmp_path, Cache(str(tmp_path / "cache")))

    if step == "check":
        assert len(measure(check, count)) == count
    else:
        photos = [checked.photo(path, path, None, True) for path, checked in check().items()]
        assert measure(lambda: {photo.open().size for photo in photos}, count) == {(640, 480)}
