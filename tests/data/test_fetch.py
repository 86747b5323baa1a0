"""`data fetch` against a server of our own on the loopback address."""

import hashlib
import io
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import zipfile
from email.utils import formatdate
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmark.data.fetching import coco
from tests.support import formats
from tests.support.commands import call, refusal
from tests.support.parts import arguments
from tests.support.server import serving

MDETR = "/record/4729015/files/mdetr_annotations.tar.gz"


def zipped(paths, root):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in paths:
            archive.writestr(f"../{path.relative_to(root)}", path.read_bytes())
    return buffer.getvalue()


def published(root):
    formats.mdetr(formats.karpathy(root))
    for split in ("testA", "testB"):
        shutil.copy(
            root / "mdetr_annotations/finetune_refcoco_val.json",
            root / f"mdetr_annotations/finetune_refcoco_{split}.json",
        )
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.add(root / "dataset_coco.json", "../../escaped.json")
        archive.add(root / "mdetr_annotations", "mdetr_annotations")
    return {
        MDETR: buffer.getvalue(),
        "/people/karpathy/deepimagesent/caption_datasets.zip": zipped(
            [root / "dataset_coco.json"], root
        ),
        "/annotations/annotations_trainval2014.zip": zipped(root.glob("annotations/*"), root),
        **{f"/zips/{f}.zip": zipped(root.glob(f"{f}/*"), root) for f in ("train2014", "val2014")},
        **{f"/{item.path()}": (root / item.path()).read_bytes() for item in formats.ITEMS},
    }


@pytest.fixture
def site(root, monkeypatch):
    with serving(published(root), monkeypatch) as site:
        yield site


def fetched(site, suite="refcoco", **more):
    status, _, err = call("data", "fetch", "--skip-digests", suite=suite, **site.flags, **more)
    assert status == 0, err
    assert call("data", "inspect", suite=suite, data=site.flags["data"], **more)[0] == 0
    return list(Path(site.flags["data"]).rglob("*.jpg"))


@pytest.mark.parametrize("suite", ["refcoco", "coco", "karpathy"])
def test_a_suite_arrives_whole_and_only_once(site, suite):
    assert len(fetched(site, suite)) == len(formats.ITEMS)
    assert all(path.is_relative_to("a/b/got") for path in Path("a").rglob("*.*"))
    site.requests.clear()
    fetched(site, suite)
    assert not site.requests


def test_caps_limit_the_photos(site):
    assert (
        len(fetched(site, "coco", tasks=2, **{"dataset.train_cap": 1, "dataset.test_cap": 1})) == 4
    )


def test_many_photos_come_as_an_archive(site, monkeypatch):
    monkeypatch.setattr(coco, "MOST_SINGLE_PHOTOS", 2)
    assert len(fetched(site)) == len(formats.ITEMS)
    assert not any(path.endswith(".jpg") for path, _ in site.requests)


@pytest.mark.parametrize("path", [MDETR, f"/{formats.ITEMS[0].path()}"])
@pytest.mark.parametrize(
    "mishaps", [[409, 503], ["html"], ["disguised"], ["drop"] * 4, ["drop", "no ranges"]]
)
def test_a_flaky_server_is_outlasted(site, path, mishaps):
    site.mishaps[path] = list(mishaps)
    fetched(site)
    ranges = [start for asked, start in site.requests if asked == path]
    assert len(ranges) == len(mishaps) + ("no ranges" not in mishaps)
    assert bool(ranges[-1]) == ("drop" in mishaps)


def test_a_failure_names_the_address_and_the_next_call_resumes(site):
    site.mishaps[MDETR] = ["drop", 503, 503]
    message = refusal("data", "fetch", suite="refcoco", **site.flags)
    site.requests.clear()
    assert site.flags["mirror"] + MDETR in message
    assert "downloads/mdetr_annotations.tar.gz" in message
    assert not list(Path("a").rglob("*.gz"))
    fetched(site)
    assert site.requests[0] == (MDETR, f"bytes={len(site.files[MDETR]) // 2}-")


def test_an_archive_fetched_by_hand_is_used_and_kept(site):
    (folder := Path("a/b/got/downloads")).mkdir(parents=True)
    (folder / "mdetr_annotations.tar.gz").write_bytes(site.files.pop(MDETR))
    fetched(site)
    assert (folder / "mdetr_annotations.tar.gz").exists()


def test_a_full_disk_is_noticed_first(site, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    assert "are needed" in refusal("data", "fetch", suite="refcoco", **site.flags)
    assert not any(path.endswith(".jpg") for path, _ in site.requests)


def test_a_damaged_photo_is_fetched_again(site):
    path = fetched(site)[0]
    path.write_bytes(path.read_bytes()[:-200])
    assert path in fetched(site)
    assert Path(f"{path}.damaged").exists()


def test_the_training_photos_can_be_left_out(site):
    assert (
        call("data", "fetch", "--skip-digests", "--test-only", suite="karpathy", **site.flags)[0]
        == 0
    )
    assert {path.parent.name for path in Path("a").rglob("*.jpg")} == {"val2014"}
    assert call("data", "inspect", "--test-only", suite="karpathy", data=site.flags["data"])[0] == 0


def test_an_archive_must_have_its_published_digest(site, monkeypatch):
    assert "is not the published file" in refusal("data", "fetch", suite="karpathy", **site.flags)
    assert not list(Path("a").rglob("*.json"))
    content = Path("a/b/got/downloads/caption_datasets.zip").read_bytes()
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    monkeypatch.setattr(coco, "_KARPATHY", coco._KARPATHY._replace(digest=digest))
    assert call("data", "fetch", suite="karpathy", **site.flags)[0] == 0


def test_requests_name_the_project(site):
    fetched(site)
    assert site.agents == {"lpi-benchmark (data fetch)"}


@pytest.mark.parametrize("as_date", [False, True])
def test_a_busy_server_is_given_the_time_that_it_asks_for(site, monkeypatch, as_date):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    site.mishaps[MDETR] = [(429, formatdate(time.time() + 60, usegmt=True) if as_date else "60")]
    fetched(site)
    assert max(waits) == pytest.approx(60, abs=10)


def test_one_download_of_mdetrs_archive_serves_every_refcoco_suite(site, root):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for path in root.glob("mdetr_annotations/*"):
            for name in ("refcoco", "refcoco+"):
                archive.add(path, f"OpenSource/{path.name.replace('refcoco', name)}")
    site.files[MDETR] = buffer.getvalue()
    fetched(site, "refcoco")
    fetched(site, "refcoco+")
    assert [path for path, _ in site.requests].count(MDETR) == 1


def test_mdetrs_archive_is_found_where_it_unpacks(root):
    (formats.mdetr(root) / "mdetr_annotations").rename(root / "OpenSource")
    assert call("data", "inspect", suite="refcoco", data=root)[0] == 0


def test_uncs_files_stand_in_for_mdetrs(site, root):
    del site.files[MDETR]
    path = coco._UNC["refcoco"].url.removeprefix("https://web.archive.org")
    site.files[path] = zipped(formats.unc(root).glob("refcoco/*"), root)
    assert len(fetched(site)) == len(formats.ITEMS)
    assert Path("a/b/got/refcoco/refs(unc).p").exists()


def test_ctrl_c_does_not_wait_for_a_stalled_server(site):
    stalled = f"/{formats.ITEMS[0].path()}"
    site.mishaps[stalled] = ["stall"]
    words = ["data", "fetch", *arguments(site.flags | {"suite": "refcoco", "cache": "cache"})]
    command = [sys.executable, "-m", "benchmark", *words]
    # A shell starts background jobs with SIGINT ignored, and a child would inherit that.
    hears_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, preexec_fn=hears_ctrl_c) as process:
        while site.mishaps[stalled] and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
