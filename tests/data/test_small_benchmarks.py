"""`domains` and `coco-small`: their manifests, and their rebuilding from the publishers' files."""

import csv
import io
import json
import shutil
import tarfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from benchmark.config.resolve import resolve_data
from benchmark.data import manifest
from benchmark.data.fetching import rebuild
from benchmark.data.loading import load_dataset
from benchmark.reports.comparisons import comparisons, find_runs
from benchmark.utils.storage import Cache
from tests.support import formats
from tests.support.commands import call, refusal, rows, run
from tests.support.manifests import write_manifest
from tests.support.server import serving, zipped

BUILT_IN = manifest.FOLDER
PHOTOS = "/val2017"
CAPTIONS = "/annotations/annotations_trainval2017.zip"
KILOGRAM = "/lil-lab/kilogram"


def tarred(name, path):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.add(path, name)
    return buffer.getvalue()


def captions_archive(texts_by_id):
    listed = [{"image_id": n, "caption": t} for n, texts in texts_by_id.items() for t in texts]
    return zipped({"annotations/captions_val2017.json": json.dumps({"annotations": listed})})


def write_table(folder, listed):
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["image", "text", "task", "split"])
        writer.writeheader()
        writer.writerows(listed)


@pytest.fixture
def ours(monkeypatch, tmp_path):
    """A folder of drawn photos, whose manifest stands in for that of `coco-small`."""
    folder = tmp_path / "ours"
    (folder / "images").mkdir(parents=True)
    listed = []
    for item in formats.ITEMS:
        image = f"images/{item.name(2017)}"
        formats.photo(item.id, (299, 224)).save(folder / image, quality=90)
        split = "train" if item.split == "train" else "test"
        listed += [
            {"image": image, "text": t, "task": item.task, "split": split} for t in item.texts
        ]
    write_table(folder, listed)
    write_manifest(folder, tmp_path / "manifests/coco-small.csv")
    monkeypatch.setattr(manifest, "FOLDER", tmp_path / "manifests")
    return folder


@pytest.fixture
def site(ours, monkeypatch):
    files = {CAPTIONS: captions_archive({item.id: item.texts for item in formats.ITEMS})}
    for item in formats.ITEMS:
        formats.photo(item.id, (640, 480)).save(buffer := io.BytesIO(), "JPEG")
        files[f"{PHOTOS}/{item.name(2017)}"] = buffer.getvalue()
    with serving(files, monkeypatch) as site:
        site.flags["suite"] = "coco-small"
        yield site


def faults(folder):
    status, _, err = call("data", "inspect", suite="coco-small", data=folder)
    assert status == ("No fault" not in err)
    return err


def test_the_manifests_list_the_benchmarks():
    domains = manifest.read_manifest(BUILT_IN / "domains.csv")
    sizes = Counter((s.task, entry.split) for entry in domains.values() for s in entry.subjects)
    assert Counter(sizes.values()) == {500: 5, 200: 5}
    coco = manifest.read_manifest(BUILT_IN / "coco-small.csv")
    assert Counter(entry.split for entry in coco.values()) == {"train": 1210, "test": 494}


@pytest.mark.parametrize("path", sorted(BUILT_IN.glob("*.csv")), ids=lambda path: path.stem)
def test_every_image_of_a_manifest_has_a_publisher(path):
    folders = {image.partition("/")[0] for image in manifest.read_manifest(path)}
    assert folders == set(rebuild.PUBLISHERS[path.stem])


@given(st.integers(0, 10**6), st.integers(60, 100))
def test_a_fingerprint_outlasts_jpeg_and_not_a_mirror(seed, quality):
    image = formats.photo(seed, (299, 224))
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    others = map(manifest.fingerprint, (Image.open(buffer), ImageOps.mirror(image)))
    saved, mirrored = manifest.distances(manifest.fingerprint(image), others)
    assert saved < manifest._TOLERANCE < mirrored


def test_a_fetched_copy_shares_a_table_with_ours_and_no_features(small, site, ours):
    status, _, err = call("data", "fetch", **site.flags)
    assert status == 0, err
    assert "Flickr licence" in err
    got = Path(site.flags["data"])
    name = f"images/{formats.ITEMS[0].name(2017)}"
    assert (got / name).read_bytes() != (ours / name).read_bytes()
    flags = {"suite": "coco-small", "epochs": 1, "cache": "cache"}
    folders = [run(small("siglip", "lpi_m", data=ours, **flags), "first")]
    cached = len(list(Path("cache/features").iterdir()))
    folders.append(run(small("siglip", "lora", data=got, **flags), "second"))
    assert len(list(Path("cache/features").iterdir())) > cached
    assert [len(comparison.main) for comparison in comparisons(find_runs(folders))] == [2]
    site.requests.clear()
    assert call("data", "fetch", **site.flags)[0] == 0
    assert not site.requests


@pytest.mark.parametrize("damage", ["missing", "another", "smaller", "cut"])
def test_a_wrong_image_is_caught_and_fetched_again(site, ours, damage):
    path, other = sorted(ours.glob("images/*"))[:2]
    if damage == "missing":
        path.unlink()
    elif damage == "another":
        shutil.copy(other, path)
    elif damage == "smaller":
        Image.open(path).reduce(2).save(path)
    else:
        path.write_bytes(path.read_bytes()[:-400])
    assert path.name in faults(ours)
    assert path.name in refusal("run", method="zero_shot", suite="coco-small", data=ours)
    assert call("data", "fetch", **site.flags | {"data": ours})[0] == 0
    assert [asked for asked, _ in site.requests] == [f"{PHOTOS}/{path.name}"]
    assert "No fault" in faults(ours)
    assert Path(f"{path}.damaged").exists() == (damage != "missing")


def test_an_image_is_not_taken_for_its_near_twin():
    entry = manifest.Entry("test", (1, 1), bytes(16), [])
    twins = {"seven": entry, "eight": entry._replace(fingerprint=bytes([3] * 16))}
    assert manifest.image_fault(twins, "seven", (1, 1), bytes([1] * 16)) is None
    assert manifest.image_fault(twins, "seven", (1, 1), bytes([3] * 16)) == "it shows eight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda listed: listed[2:], "The table lacks images/"),
        (lambda listed: listed[1:], "are not the benchmark's"),
        (lambda listed: [r | {"split": "train"} for r in listed], "and test alone"),
        (lambda listed: [*listed, listed[0] | {"image": "mine.jpg"}], "lists mine.jpg"),
    ],
)
def test_a_changed_table_is_caught_and_never_overwritten(site, ours, change, message):
    write_table(ours, change(rows(ours / "table.csv")))
    before = (ours / "table.csv").read_bytes()
    assert message in faults(ours)
    assert "choose another --data" in refusal("data", "fetch", **site.flags | {"data": ours})
    assert (ours / "table.csv").read_bytes() == before


def test_what_a_publisher_has_changed_is_refused(site):
    first, second = (f"{PHOTOS}/{item.name(2017)}" for item in formats.ITEMS[:2])
    good_captions, site.files[CAPTIONS] = site.files[CAPTIONS], captions_archive({1: ["other"]})
    assert "The annotations that came for 18 of 18" in refusal("data", "fetch", **site.flags)
    site.files |= {CAPTIONS: good_captions, first: site.files[second]}
    assert "it shows something else" in refusal("data", "fetch", **site.flags)
    assert len(list(Path("a").rglob("*.jpg"))) == len(formats.ITEMS) - 1


def test_only_the_images_that_the_settings_need_are_fetched(site):
    assert call("data", "fetch", "--test-only", **site.flags, tasks=1)[0] == 0
    assert len(list(Path("a").rglob("*.jpg"))) == 3


def test_any_table_suite_takes_a_folder(ours):
    Path("suite.yaml").write_text("track: retrieval\nbackbone: clip")
    assert call("data", "inspect", suite="suite.yaml", data=ours)[0] == 0
    assert "data fetch --suite coco-small" in refusal(
        "data", "inspect", suite="coco-small", data="."
    )


def real_site(sources, coco_texts):
    """The real files, each under its publisher's path."""

    def read(name):
        return (sources / name).read_bytes()

    bird = "011.Rusty_Blackbird/Rusty_Blackbird_0052_7035"
    return {
        "/datasets/torchgeo/ucmerced/resolve/7c5ef3454d9b1cccfa7ccde0c01fc8f00a45909a"
        "/UCMerced_LandUse.zip": zipped(
            {"UCMerced_LandUse/Images/buildings/buildings34.tif": read("aerial/buildings34.tif")}
        ),
        "/hiteshK03/Remote-sensing-image-captioning-with-transformer-and-multilabel-classification"
        "/c7ee7403e7092269b546b692ed494fcfffd887ce/data/dataset.json": read("aerial/dataset.json"),
        "/records/65de6-vp158/files/CUB_200_2011.tgz": tarred(
            f"CUB_200_2011/images/{bird}.jpg", sources / "birds/Rusty_Blackbird_0052_7035.jpg"
        ),
        "/AloneTogetherY/text-to-image-synthesis/9a1f980f1d12c155a651df15f635e764c3ea910c"
        f"/captions/text_c10/{bird}.txt": read("birds/Rusty_Blackbird_0052_7035.txt"),
        "/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz": tarred(
            "dtd/images/braided/braided_0128.jpg", sources / "textures/braided_0128.jpg"
        ),
        "/ChenyunWu/DescribingTextures/88a03ae5ccdb29dbe4906aed271462e43e215146"
        "/data_api/data/image_descriptions.json": read("textures/image_descriptions.json"),
        f"{KILOGRAM}/f2cd80201eedc5f4882bd88ba32de39195d9e9f3"
        "/dataset/tangrams-svg/page4-229.svg": read("tangrams/page4-229.svg"),
        f"{KILOGRAM}/29302bbc96078de6a6018228980056f7cebba8c9/data/full.json": read(
            "tangrams/full.json"
        ),
        "/hfg-gmuend/openmoji/releases/download/17.0.0/openmoji-svg-color.zip": zipped(
            {"1F556.svg": read("emoji/1F556.svg")}
        ),
        "/hfg-gmuend/openmoji/17.0.0/data/openmoji.json": read("emoji/openmoji.json"),
        f"{PHOTOS}/000000265108.jpg": read("coco/000000265108.jpg"),
        CAPTIONS: captions_archive({265108: [*coco_texts, "A sixth caption."]}),
    }


def texts_by_image(folder):
    texts = defaultdict(list)
    for row in rows(folder / "table.csv"):
        texts[row["image"]].append(row["text"])
    return texts


@pytest.mark.parametrize(("suite", "name"), [("domains", "domains"), ("coco-small", "coco")])
def test_the_real_sources_give_the_real_benchmark(samples, monkeypatch, suite, name):
    """One image of each set is rebuilt. All others are in place, except birds without texts."""
    real, sources = samples / "small" / name, samples / "small/sources"
    stems = {path.stem for path in sources.rglob("*")}
    header, *lines = (BUILT_IN / f"{suite}.csv").read_text(encoding="utf-8").splitlines()
    lines = [
        line
        for line in lines
        if Path(line.partition(",")[0]).stem in stems or not line.startswith(("birds", "images"))
    ]
    Path(f"{suite}.csv").write_text("\n".join([header, *lines]), encoding="utf-8")
    monkeypatch.setattr(manifest, "FOLDER", Path.cwd())
    listed = [line.partition(",")[0] for line in lines]
    rebuilt = [image for image in listed if Path(image).stem in stems]
    got = Path("a/b/got")
    for image in set(listed) - set(rebuilt):
        (got / image).parent.mkdir(parents=True, exist_ok=True)
        (got / image).symlink_to(real / image)

    coco_texts = texts_by_image(samples / "small/coco")["images/000000265108.jpg"]
    with serving(real_site(sources, coco_texts), monkeypatch) as site:
        status, _, err = call("data", "fetch", "--skip-digests", suite=suite, **site.flags)
    assert status == 0, err
    assert len(rebuilt) == (5 if suite == "domains" else 1)
    for image in rebuilt:
        theirs, mine = (np.float32(Image.open(folder / image)) for folder in (real, got))
        assert np.abs(theirs - mine).mean() < 1, image
    real_texts = texts_by_image(real)
    assert texts_by_image(got) == {image: real_texts[image] for image in listed}


@pytest.mark.parametrize(
    ("suite", "name", "tasks"),
    [("domains", "domains", 5), ("coco-small", "coco", 12), ("refcoco-small", "refcoco", 6)],
)
def test_the_real_benchmark_matches_its_manifest(samples, suite, name, tasks):
    settings = resolve_data({"suite": suite, "data": str(samples / "small" / name)})
    dataset = load_dataset(settings, Cache(None), for_training=True)
    assert (dataset.faults, len(dataset.tasks)) == ([], tasks)
