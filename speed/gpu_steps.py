"""Times of a training step on a GPU, on full-size models with seeded weights. Nothing downloads.

    python -m speed.gpu_steps [BACKBONE:METHOD:BATCH ...]

A step's time is the mean over the last epochs of a task, with the loading of its batches.
"""

import argparse
import tempfile
import time
from functools import cache
from pathlib import Path

import torch

from benchmark.utils import process
from tests.support import parts, seeded

_CASES = ("glip:lpi_p:16", "clip32:lora:16", "clip16:lpi_p:64")
_MODES = {
    "plain": {"cuda_graphs": False},
    "graphs": {"cuda_graphs": True},
    "compile": {"cuda_graphs": True, "compile": True},
}
_STEPS_PER_EPOCH = 12
_WARM_EPOCHS = 2
_TIMED_EPOCHS = 2


@cache
def model_flags(name, folder):
    if name == "glip":
        weights = seeded.save_glip(folder / "glip.pth")
        files = {"weights": weights, "model.tokenizer": seeded.save_vocabulary(folder)}
        return files | {"backbone": "glip", "suite": "scenes"}
    architecture = f"ViT-B-{name.removeprefix('clip')}-quickgelu"
    weights = seeded.save_clip(folder / f"{name}.safetensors", architecture)
    files = {"weights": weights, "model.architecture": architecture}
    return files | {"backbone": "clip", "suite": "scenes-retrieval"}


def timed_epochs(trainer, epochs):
    start = time.perf_counter()
    for epoch in epochs:
        losses = trainer.run_epoch(epoch, lambda _: None)
    return time.perf_counter() - start, sum(losses.values())


def measure(case, mode, folder):
    name, method, batch_size = case.split(":")
    epochs = _WARM_EPOCHS + _TIMED_EPOCHS
    flags = {"method": method, "device": "cuda", "tasks": 1, "cache": folder / "cache"}
    flags |= {"batch_size": batch_size, "dataset.train_cap": _STEPS_PER_EPOCH * int(batch_size)}
    flags |= {"epochs": epochs} | model_flags(name, folder) | _MODES[mode]
    built = parts.build({flag: str(value) for flag, value in flags.items()})
    torch.cuda.reset_peak_memory_stats()
    trainer = built.trainer(built.begin())
    warming, _ = timed_epochs(trainer, range(_WARM_EPOCHS))
    seconds, loss = timed_epochs(trainer, range(_WARM_EPOCHS, epochs))
    step = 1000 * seconds / (_TIMED_EPOCHS * _STEPS_PER_EPOCH)
    gigabytes = torch.cuda.max_memory_allocated() / 1e9
    print(f"{case:20}{mode:9}{step:9.1f}{warming:15.1f}{gigabytes:6.1f}{loss:8.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=_CASES)
    parser.add_argument("--modes", nargs="+", choices=_MODES, default=_MODES)
    arguments = parser.parse_args()
    process.configure()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'':29}{'ms a step':>9}{'first epochs, s':>17}{'GB':>4}{'loss':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for case in arguments.cases:
            for mode in arguments.modes:
                measure(case, mode, Path(scratch))
