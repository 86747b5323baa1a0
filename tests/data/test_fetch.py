"""`data fetch` against a server of our own on the loopback address."""

import io
import shutil
import tarfile
import threading
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmark.data import download, fetch
from tests.support import formats
from tests.support.commands import call, refusal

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


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append((self.path, self.headers["Range"]))
        mishap = site.mishaps[self.path].pop(0) if site.mishaps[self.path] else None
        if isinstance(mishap, int) or self.path not in site.files:
            return self.send_error(mishap or 404)
        body = b"<html>Sign in</html>" if mishap in ("html", "disguised") else site.files[self.path]
        tag = f'"{len(body)}"'
        resumed = (
            self.headers["Range"] and mishap != "no ranges" and self.headers["If-Range"] == tag
        )
        body = body[int(self.headers["Range"][6:-1]) :] if resumed else body
        self.send_response(206 if resumed else 200)
        self.send_header(
            "Content-Type", "text/html" if mishap == "html" else "application/octet-stream"
        )
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", tag)
        self.end_headers()
        return self.wfile.write(body[: len(body) // 2] if mishap == "drop" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(root, monkeypatch):
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        flags = {"data": "a/b/got", "mirror": f"http://127.0.0.1:{server.server_port}"}
        server.site = SimpleNamespace(
            files=published(root), mishaps=defaultdict(list), requests=[], flags=flags
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.site
        server.shutdown()


def fetched(site, suite="refcoco", **more):
    status, _, err = call("data", "fetch", suite=suite, **site.flags, **more)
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
    monkeypatch.setattr(fetch, "MOST_SINGLE_PHOTOS", 2)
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
    assert site.flags["mirror"] + MDETR in message
    assert "downloads/mdetr_annotations.tar.gz" in message
    assert not list(Path("a").rglob("*.gz"))
    fetched(site)
    assert site.requests[3] == (MDETR, f"bytes={len(site.files[MDETR]) // 2}-")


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
    assert call("data", "fetch", "--test-only", suite="karpathy", **site.flags)[0] == 0
    assert {path.parent.name for path in Path("a").rglob("*.jpg")} == {"val2014"}
    assert call("data", "inspect", "--test-only", suite="karpathy", data=site.flags["data"])[0] == 0
