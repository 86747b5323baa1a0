"""An edit of any file that computes a feature or a run is noticed, wherever that file lies."""

import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmark.config.catalog import METHODS, PACKAGE
from benchmark.engine.features import Features
from benchmark.runs.identity import code_digest
from benchmark.utils import storage
from tests.support import formats, parts
from tests.support.commands import run


@contextmanager
def executed_files():
    """The package's files in which a function runs, in any thread."""
    names = set()
    found = set()

    def note(frame, event, _):
        names.add(frame.f_code.co_filename)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        yield found
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    found.update(path for path in map(Path, names) if path.is_relative_to(PACKAGE))


def unnoticed_edits(paths, compute_digest, monkeypatch):
    before = compute_digest()
    real = storage.file_digest
    unnoticed = []
    for edited in paths:
        monkeypatch.setattr(
            storage, "file_digest", lambda path, edited=edited: real(path) + "!" * (path == edited)
        )
        if compute_digest() == before:
            unnoticed.append(edited)
    return unnoticed


@pytest.mark.parametrize("backbone", parts.BACKBONES)
def test_the_feature_cache_notices(small, backbone, tmp_path, monkeypatch):
    flags = small(backbone)
    if backbone == "clip":  # The others read generated scenes.
        formats.save_photos(tmp_path)
        flags |= {"suite": "coco", "data": str(formats.coco(tmp_path))}
    built = parts.build(flags)

    def features():
        return Features(built.backbone, built.dataset.splits, "w", storage.Cache("cache"))

    cold = features()
    with executed_files() as executed:
        for modality in ("image", "text"):
            cold.for_examples("train", modality, built.examples()[:1])
    assert {"encoding.py", "runtime.py", "towers.py"} < {path.name for path in executed}
    assert unnoticed_edits(executed, lambda: features().cache_key, monkeypatch) == []


def test_a_runs_code_digest_notices(small, monkeypatch):
    with executed_files() as executed:
        run(small("siglip"))
    assert {"runner.py", "kmeans.py", "recall.py"} < {path.name for path in executed}
    assert unnoticed_edits(executed, code_digest.__wrapped__, monkeypatch) == []


def test_a_copy_has_the_same_code_digest_until_it_is_edited():
    def digest_of_copy():
        program = "from benchmark.runs.identity import code_digest; print(code_digest())"
        return subprocess.check_output([sys.executable, "-c", program], text=True).strip()

    for folder in (PACKAGE, METHODS):
        shutil.copytree(folder, folder.name)
    assert digest_of_copy() == code_digest()
    with open("benchmark/utils/prefetch.py", "a") as file:
        file.write("# edited\n")
    assert digest_of_copy() != code_digest()
