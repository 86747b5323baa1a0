"""Each command as users type it, on a small and on a large input."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from benchmark.config import catalog
from benchmark.runs.recall import RecallTables
from benchmark.runs.results import PROVENANCE, QUERIES, Results
from benchmark.sweeps.grid import MOST_RUNS
from tests.support import formats

_ROOT = catalog.PACKAGE.parent
_RUN = "tests/baselines/tiny/lpi_p"
_PRINTING = {
    "help": "--help",
    "list": "list",
    "inspect": "data inspect",
    "sweep": "sweep results/grid.yaml --dry-run",
    "paper": "paper --dry-run",
    "check": f"check {_RUN} --against {_RUN}",
    "verify-method": "verify-method lpi_p",
}
_WRITING = {
    "run": "run --method zero_shot --suite tiny",
    "report": f"report {_RUN}",
    "pack": f"pack {_RUN}",
    "report published": "report results/published",
    "import": "import tests/expected/authors-runs/no_interaction.json",
}
_COPIES = 24  # of 450 queries: the size of RefCOCO's validation split


@pytest.mark.parametrize("line", _PRINTING.values(), ids=_PRINTING)
def test_printing(command, line):
    assert command(line)


@pytest.mark.parametrize("line", _WRITING.values(), ids=_WRITING)
def test_writing(command, tmp_path, line):
    assert command(line, "--out", tmp_path)


def test_the_largest_sweep(command, tmp_path):
    (grid := tmp_path / "grid.yaml").write_text(
        f"grid: {{method: lpi_p, seed: {list(range(MOST_RUNS))}}}"
    )
    assert f"{MOST_RUNS} runs".encode() in command("sweep --dry-run", grid)


@pytest.mark.parametrize(
    ("run", "images", "texts"),
    [("owlvit-lpi_p", 1, 1), ("siglip-lpi_p", 200, 1), ("siglip-lpi_p", 2000, 1000)],
)
def test_predict(command, tmp_path, run, images, texts):
    for number in range(images):
        formats.photo(number, (640, 480)).save(tmp_path / f"{number}.jpg")
    (queries := tmp_path / "queries.txt").write_text("".join(f"car {n}\n" for n in range(texts)))
    line = f"predict tests/stored/{run} --precision auto --image"
    assert command(line, tmp_path, "--queries", queries).count(b'"text"') == texts


@pytest.mark.parametrize("count", [10, 2000])
def test_fetch(command, tmp_path, monkeypatch, count):
    """From a server in this process, so the network's own time is left out."""
    (site := tmp_path / "site/val2014").mkdir(parents=True)
    names = [f"COCO_val2014_{number:012}.jpg" for number in range(count)]
    for number, name in enumerate(names):
        formats.photo(number, (640, 480)).save(site / name)
    common = {"filepath": "val2014", "split": "test", "sentences": [{"raw": "a dog"}]}
    images = [common | {"filename": name, "cocoid": n} for n, name in enumerate(names)]
    formats.save_json(tmp_path / "data/dataset_coco.json", {"images": images})
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=site.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        line = f"data fetch --suite karpathy --test-only --mirror http://127.0.0.1:{server.server_port}"
        command(line, "--data", tmp_path / "data", "--cache", tmp_path / "cache")
        server.shutdown()
    assert len(list(tmp_path.glob("data/val2014/*"))) == count


def enlarge(run, out, copies, **settings):
    """A copy in which each query stands for several, on photos of their own."""
    shutil.copytree(run, out)
    queries = map(json.loads, (run / QUERIES).read_text().splitlines())
    copied = (q | {"image": f"{q['image']}-{n}"} for q in queries for n in range(copies))
    (out / QUERIES).write_text("\n".join(map(json.dumps, copied)))
    for path in out.glob("outcomes/*"):
        with np.load(path) as stored:
            arrays = {name: rows.repeat(copies, axis=0) for name, rows in stored.items()}
        np.savez_compressed(path, **arrays)
    provenance = json.loads((run / PROVENANCE).read_text())
    provenance["identity"] |= settings
    formats.save_json(out / PROVENANCE, provenance)
    for name, text in RecallTables.from_results(Results(out)).files().items():
        (out / name).write_text(text, newline="")  # `check` holds their counts to the outcomes.


@pytest.fixture(scope="module")
def large_runs(tmp_path_factory):
    """Four methods on `demo`, with three seeds each."""
    folder = tmp_path_factory.mktemp("runs")
    for method in ("zero_shot", "s_prompts", "maple", "lpi_m"):
        (pack,) = _ROOT.glob(f"results/published/demo/{method}-*-seed0-*")
        run = tmp_path_factory.mktemp(method)
        shutil.unpack_archive(pack, run)
        for seed in range(3):
            enlarge(run, folder / f"{run.name}-{seed}", _COPIES, seed=seed)
    return folder


def test_large_report(command, large_runs, tmp_path):
    assert command("report", large_runs, "--out", tmp_path)


def test_large_pack(command, large_runs, tmp_path):
    assert command("pack", large_runs, "--out", tmp_path)


def test_a_report_of_500_runs(command, tmp_path):
    """Every trained method's retrieval baseline, with many seeds and 80 times its queries."""
    baselines = sorted((_ROOT / "tests/baselines/tiny-retrieval").iterdir())
    for number in range(500):
        seed, method = divmod(number, len(baselines))
        enlarge(baselines[method], tmp_path / f"runs/{number}", 80, seed=seed)
    assert command("report", tmp_path / "runs", "--out", tmp_path / "report")


def test_large_check(command, large_runs):
    assert b"No change" in command("check", run := min(large_runs.iterdir()), "--against", run)
