"""`refcoco-small`: a manifest with boxes, and its rebuilding from UNC's files."""

import io
import json
import pickle
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from benchmark.config.resolve import resolve_data
from benchmark.data import manifest
from benchmark.data.examples import SUPER_CATEGORIES
from benchmark.data.fetching import coco
from benchmark.data.loading import load_dataset
from benchmark.utils.storage import Cache
from tests.support import formats
from tests.support.commands import call, refusal, rows
from tests.support.manifests import write_manifest
from tests.support.server import serving, zipped

SUITE = "refcoco-small"
SIZE = (640, 320)


class Reference(NamedTuple):
    """One set's expressions for one object, with the box on the original photo."""

    source: str
    photo: str
    size: tuple
    task: str
    box: tuple
    texts: list


def unc_archives(references):
    """Each set's archive, by its path on a mirror."""
    categories = [{"id": n, "name": s, "supercategory": s} for n, s in enumerate(SUPER_CATEGORIES)]
    archives = {}
    for source, archive in coco._UNC.items():
        images, annotations, pickled = {}, [], []
        for number, ref in enumerate(r for r in references if r.source == source):
            image_id = int(ref.photo[-16:-4])
            width, height = ref.size
            images[image_id] = {"file_name": ref.photo, "width": width, "height": height}
            category = SUPER_CATEGORIES.index(ref.task)
            annotations.append(
                {"id": number, "image_id": image_id, "category_id": category, "bbox": ref.box}
            )
            sentences = [{"sent": text} for text in ref.texts]
            pickled.append({"ann_id": number, "split": "val", "sentences": sentences})
        instances = {
            "images": [{"id": image_id} | image for image_id, image in images.items()],
            "annotations": annotations,
            "categories": categories,
        }
        name = "refs(umd).p" if source == "refcocog" else "refs(unc).p"
        archives[urlsplit(archive.url).path] = zipped(
            {
                f"{source}/{name}": pickle.dumps(pickled, protocol=0),
                f"{source}/instances.json": json.dumps(instances),
            }
        )
    return archives


def photo_name(number):
    return f"COCO_train2014_{number:012}.jpg"


def references_of(number):
    """Of these, the benchmark leaves out RefCOCOg's word on the dog, and the whole of the cat."""

    def reference(source, task, box, *texts):
        return Reference(source, photo_name(number), SIZE, task, box, list(texts))

    man, dog, car, cat = ((x, 20.0, 100.33, 150.0) for x in (0.0, 130.0, 260.0, 390.0))
    return [
        reference("refcoco", "person", man, "left man", "left man"),
        reference("refcoco+", "person", man, "tall  man"),
        reference("refcocog", "person", man, "a man , in a t - shirt"),
        reference("refcoco", "animal", dog, "dog"),
        reference("refcoco+", "animal", dog, "brown dog"),
        reference("refcocog", "animal", dog, "a dog that sits"),
        reference("refcocog", "vehicle", car, "a red car"),
        reference("refcocog", "animal", cat, "a cat"),
    ]


def table_rows(number, split):
    described = [
        ("person", 0.0, ["left man", "left man", "tall man", "a man , in a t - shirt"]),
        ("animal", 52.0, ["dog", "brown dog"]),
        ("vehicle", 104.0, ["a red car"]),
    ]
    return [
        [f"images/{photo_name(number)}", text, task, split, x, 16.0, 40.13, 120.0]
        for task, x, texts in described
        for text in texts
    ]


@pytest.fixture
def ours(monkeypatch, tmp_path):
    """A folder of two drawn photos, whose manifest stands in for the benchmark's."""
    folder = tmp_path / "ours"
    (folder / "images").mkdir(parents=True)
    for number in (1, 2):
        formats.photo(number, (256, 256)).save(folder / "images" / photo_name(number))
    formats.table(folder, table_rows(1, "train") + table_rows(2, "test"))
    write_manifest(folder, tmp_path / f"manifests/{SUITE}.csv")
    monkeypatch.setattr(manifest, "FOLDER", tmp_path / "manifests")
    return folder


@pytest.fixture
def site(ours, monkeypatch):
    files = unc_archives(references_of(1) + references_of(2))
    for number in (1, 2):
        formats.photo(number, SIZE).save(buffer := io.BytesIO(), "JPEG")
        files[f"/train2014/{photo_name(number)}"] = buffer.getvalue()
    with serving(files, monkeypatch) as site:
        yield site


def flags_of(folder):
    return {"suite": SUITE, "data": str(folder), "dataset.task_names": None}


def fetch_flags(site):
    return site.flags | flags_of(site.flags["data"])


def dataset_of(folder):
    return load_dataset(resolve_data(flags_of(folder)), Cache(None), for_training=True)


def test_a_fetched_copy_is_the_same_data_as_ours(site, ours):
    status, _, err = call("data", "fetch", "--skip-digests", **fetch_flags(site))
    assert status == 0, err
    assert "RefCOCOg (Mao" in err
    got = Path(site.flags["data"])
    assert dataset_of(got).faults == []
    assert dataset_of(got).digests() == dataset_of(ours).digests()
    assert not list((got / "downloads").rglob("*.json"))


def test_an_archive_with_another_digest_is_refused(site):
    assert "is not the published file" in refusal("data", "fetch", **fetch_flags(site))


@pytest.mark.parametrize("change", [{"box": (9.0, 20.0, 100.33, 150.0)}, {"texts": ["other"]}])
def test_what_a_publisher_has_changed_is_refused(site, change):
    first, *others = references_of(1) + references_of(2)
    site.files |= unc_archives([first._replace(**change), *others])
    message = refusal("data", "fetch", "--skip-digests", **fetch_flags(site))
    assert f"1 of 2 images are not the benchmark's: images/{photo_name(1)}." in message
    assert not Path(site.flags["data"], "table.csv").exists()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("x", 0.5, "texts or boxes of"),
        ("text", "right man", "texts or boxes of"),
        ("task", "animal", "texts or boxes of"),
        ("task", "food", "under animal, person, vehicle and train alone"),
    ],
)
def test_a_changed_row_is_caught(ours, column, value, message):
    listed = table_rows(1, "train") + table_rows(2, "test")
    listed[0][formats.HEADER.index(column)] = value
    formats.table(ours, listed)
    assert any(message in fault for fault in dataset_of(ours).faults)


def test_texts_that_swap_their_objects_are_caught(ours):
    listed = table_rows(1, "train") + table_rows(2, "test")
    listed[0][1], listed[4][1] = listed[4][1], listed[0][1]
    formats.table(ours, listed)
    (fault,) = dataset_of(ours).faults
    assert photo_name(1) in fault


def test_a_table_of_captions_is_said_to_be_another_and_left_alone(site, ours):
    formats.table(ours, [row[:4] for row in table_rows(1, "train")], formats.HEADER[:4])
    before = (ours / "table.csv").read_bytes()
    message = refusal("data", "fetch", **site.flags | flags_of(ours))
    assert f"not the table of {SUITE}. Move it away, or choose another --data" in message
    assert (ours / "table.csv").read_bytes() == before


def test_a_suite_of_the_other_track_cannot_fetch_it(site):
    flags = site.flags | {"suite": "coco-small", "dataset.source": SUITE}
    assert f"Give --suite {SUITE}" in refusal("data", "fetch", **flags)
    assert not site.requests


def original_boxes(sample):
    """The size of a photo of the sample and the box on it, by the photo and an expression."""
    found = {}
    for path in sample.glob("mdetr_annotations/*.json"):
        content = json.loads(path.read_bytes())
        boxes = {target["image_id"]: target["bbox"] for target in content["annotations"]}
        for entry in content["images"]:
            size = entry["width"], entry["height"]
            found[entry["file_name"], entry["caption"]] = size, boxes[entry["id"]]
    return found


def test_the_original_photos_and_boxes_give_the_real_benchmark(samples, monkeypatch):
    """For the 22 photos that the sample has at full size."""
    sample, real = samples / "refcoco-sample", samples / "small/refcoco"
    originals = original_boxes(sample)
    photos = {f"images/{photo}" for photo, _ in originals}
    real_rows = [row for row in rows(real / "table.csv") if row["image"] in photos]
    texts = defaultdict(list)
    for row in real_rows:
        target = Path(row["image"]).name, row["task"], row["x"], row["y"], row["width"]
        texts[row["source"], target].append(row["text"])
    references = []
    for (source, (photo, task, *_)), said in texts.items():
        size, box = next(originals[photo, text] for text in said if (photo, text) in originals)
        references.append(Reference(source, photo, size, task, box, said))
    files = unc_archives(references)
    files |= {f"/train2014/{path.name}": path.read_bytes() for path in sample.glob("train2014/*")}

    header, *lines = (manifest.FOLDER / f"{SUITE}.csv").read_text(encoding="utf-8").splitlines()
    lines = [line for line in lines if line.partition(",")[0] in photos]
    Path(f"{SUITE}.csv").write_text("\n".join([header, *lines]), encoding="utf-8")
    monkeypatch.setattr(manifest, "FOLDER", Path.cwd())
    with serving(files, monkeypatch) as site:
        status, _, err = call("data", "fetch", "--skip-digests", **fetch_flags(site))
    assert status == 0, err

    got = Path(site.flags["data"])
    rebuilt = [path.relative_to(got) for path in got.glob("images/*.jpg")]
    assert len(rebuilt) == 22
    for image in rebuilt:
        theirs, mine = (np.float32(Image.open(folder / image)) for folder in (real, got))
        assert np.abs(theirs - mine).mean() < 1, image
    fetched_rows = rows(got / "table.csv")
    assert sorted(tuple(row.values()) for row in fetched_rows) == sorted(
        tuple(row[column] for column in formats.HEADER) for row in real_rows
    )
