"""Speed measurements, `tox -e bench`, each also as a share of the matrix-product peak."""

import subprocess
import sys
import time
from functools import cache
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

from benchmark.compute.runtime import Runtime
from benchmark.config import catalog
from benchmark.utils import process
from tests.support import seeded

_SHAPE = (1576, 768, 3072)
_ATEN = torch.ops.aten
_UNCOUNTED = {
    torch.ops.mkldnn._linear_pointwise: lambda x, *_, out_shape: 2 * x[-1] * out_shape.numel(),
    _ATEN._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, *_, **__: sdpa_flop_count(
        q, k, v
    ),
    _ATEN._scaled_dot_product_flash_attention_for_cpu_backward: lambda g, q, k, v, *_, **__: (
        sdpa_backward_flop_count(g, q, k, v)
    ),
}
_rows = []

process.configure()


def finished(work):
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result


@cache
def product_speed(precision, tuned=True):
    """FLOP/s of one large product, by our fastest kernel or by PyTorch's default."""
    runtime = Runtime("auto", precision)
    rows, inner, columns = (n * (4 if runtime.on_gpu else 1) for n in _SHAPE)
    x, weight = (torch.randn(n, inner).to(runtime.device, runtime.dtype) for n in (rows, columns))
    runtime.mark_constant([weight])
    seconds = []
    with runtime.autocast() if tuned else torch.no_grad():
        for _ in range(20):
            start = time.perf_counter()
            finished(lambda: F.linear(x, weight))
            seconds.append(time.perf_counter() - start)
    return 2 * rows * inner * columns / sorted(seconds)[10]


@pytest.fixture
def measure(benchmark, request):
    """Time `work`. With a precision, a first call warms it up and counts its arithmetic."""

    def timed(work, items, precision=None, rounds=1):
        if precision:
            # The counter sees only its own thread.
            with (
                patch("benchmark.backbones.base.lanes_available", return_value=False),
                FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter,
            ):
                work()
        result = benchmark.pedantic(finished, [work], rounds=rounds)
        seconds, info = benchmark.stats["median"], benchmark.extra_info
        info["seconds an item"] = seconds / items
        if precision:
            info["cost"] = seconds / items * product_speed("fp32", tuned=False) / 1e9
            info["% of peak"] = 100 * counter.get_total_flops() / seconds / product_speed(precision)
        _rows.append((request.node.name.removeprefix("test_"), info))
        return result

    return timed


@pytest.fixture
def command(measure):
    """Time a command line in a new process, from the checkout. Returns what it printed."""

    def timed(line, *more):
        words = [sys.executable, "-m", "benchmark", *line.split(), *more]
        options = {"cwd": catalog.PACKAGE.parent, "stderr": subprocess.STDOUT}
        return measure(lambda: subprocess.check_output(words, **options), 1)

    return timed


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Seeded files for GLIP and CLIP; the other backbones use their pretrained weights."""
    folder = tmp_path_factory.mktemp("weights")
    makers = {
        "glip": lambda: seeded.save_glip(folder / "glip.pth"),
        "clip": lambda: seeded.save_clip(folder / "clip.safetensors", "ViT-B-16-quickgelu"),
    }
    yield cache(lambda name: str(makers[name]()) if name in makers else "null")
    for path in folder.iterdir():
        path.unlink()


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    speeds = {
        "default float32": product_speed("fp32", tuned=False),
        "best float32": product_speed("fp32"),
        f"best {Runtime('auto', 'auto').precision}": product_speed("auto"),
    }
    write(f"{Runtime('auto', 'auto').describe()}. Matrix product, GFLOP/s:")
    write(", ".join(f"{name} {speed / 1e9:.0f}" for name, speed in speeds.items()))
    for name, info in _rows:
        write(f"{name:48}" + ", ".join(f"{key} {value:.4g}" for key, value in info.items()))
