"""`--log`: losses by step and recall by stage, for TensorBoard or Weights & Biases."""

import importlib.util
import math
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import torch
lazy import wandb
lazy from torch.utils.tensorboard import SummaryWriter

from benchmark.errors import BenchmarkError
from benchmark.method import Losses
from benchmark.runs.recall import SummaryRow
from benchmark.utils.storage import write_atomically

_STEPS_AT_ONCE = 50  # Reading a loss makes the host wait for the GPU, so several are read together.


def require_tool(name: str | None) -> None:
    if name and not importlib.util.find_spec(name):
        raise BenchmarkError(f"--log {name} needs that package: pip install {name}")


class _Tool(ABC):
    @abstractmethod
    def write(self, axis: str, position: int, values: Mapping[str, float]) -> None:
        """`axis` is "step" or "stage"."""

    @abstractmethod
    def close(self) -> None: ...


class _TensorBoard(_Tool):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writers: dict[str, Any] = {}

    def write(self, axis: str, position: int, values: Mapping[str, float]) -> None:
        if axis not in self.writers:  # What an interrupted run wrote from here on is dropped.
            self.writers[axis] = SummaryWriter(str(self.folder / axis), purge_step=position)
        for name, value in values.items():
            self.writers[axis].add_scalar(name, value, position)
        if axis == "stage":
            for writer in self.writers.values():
                writer.flush()

    def close(self) -> None:
        for writer in self.writers.values():
            writer.close()


class _WeightsAndBiases(_Tool):
    def __init__(self, folder: Path, identity: Mapping[str, Any]) -> None:
        id_file = folder / "wandb-id"
        if not id_file.exists():
            write_atomically(id_file, uuid.uuid4().hex.encode())
        try:
            self.run = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "lpi-benchmark"),
                id=id_file.read_text(encoding="ascii"),
                name=folder.parent.name,
                dir=folder,
                config=dict(identity),
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(console="off"),
            )
        except wandb.errors.Error as error:
            raise BenchmarkError(
                f"W&B did not start: {error} WANDB_MODE=offline needs no account."
            ) from error
        self.run.define_metric("loss/*", step_metric="step")
        self.run.define_metric("recall/*", step_metric="stage")

    def write(self, axis: str, position: int, values: Mapping[str, float]) -> None:
        self.run.log({axis: position, **values})

    def close(self) -> None:
        self.run.finish()


class Watcher:
    """Steps count from 1 through all tasks, and stages from 1. Without a tool it does nothing."""

    def __init__(self, tool: _Tool | None = None) -> None:
        self.tool = tool
        self._waiting: list[tuple[int, Losses]] = []

    def step(self, step: int, losses: Losses) -> None:
        if self.tool:
            self._waiting.append((step, losses))
            if len(self._waiting) == _STEPS_AT_ONCE:
                self.flush()

    def flush(self) -> None:
        if not (self.tool and self._waiting):
            return
        tensors = [loss for _, losses in self._waiting for loss in losses.values()]
        values = iter(torch.stack(tensors).tolist())
        for step, losses in self._waiting:
            self.tool.write("step", step, {f"loss/{name}": next(values) for name in losses})
        self._waiting.clear()

    def stage(self, stage: int, summary: Sequence[SummaryRow]) -> None:
        values = {}
        for row in summary:
            values[f"recall/{row.split} {row.direction} R@{row.k}"] = row.final
            if not math.isnan(row.forgetting):
                values[f"recall/{row.split} {row.direction} F@{row.k}"] = row.forgetting
        if self.tool:
            self.tool.write("stage", stage + 1, values)


@contextmanager
def watching(name: str | None, run: Path, identity: Mapping[str, Any]) -> Iterator[Watcher]:
    if name is None:
        yield Watcher()
        return
    folder = run / "logs"
    tool = _TensorBoard(folder) if name == "tensorboard" else _WeightsAndBiases(folder, identity)
    with closing(tool):
        yield Watcher(tool)
