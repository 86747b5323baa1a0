"""A task's learned weights and routing keys, as one safetensors file."""

from pathlib import Path
from typing import get_args

import safetensors.torch
from torch import Tensor

from benchmark.backbones.weights import reading
from benchmark.memo import weights_of
from benchmark.method import Expert
from benchmark.settings import Modality
from benchmark.storage import write_atomically


def _path(folder: Path, stage: int) -> Path:
    return folder / "weights" / f"task-{stage:02}.safetensors"


def save_task(folder: Path, stage: int, expert: Expert, keys: dict[Modality, Tensor]) -> None:
    tensors = {f"expert.{name}": tensor for name, tensor in weights_of(expert).items()}
    tensors |= {f"keys.{modality}": centres for modality, centres in keys.items()}
    write_atomically(_path(folder, stage), safetensors.torch.save(tensors))


def load_task(folder: Path, stage: int, expert: Expert) -> dict[Modality, Tensor]:
    """Fill and freeze the expert. Returns the task's keys."""
    with reading(path := _path(folder, stage)):
        stored = safetensors.torch.load(path.read_bytes())
        keys = {m: stored.pop(f"keys.{m}") for m in get_args(Modality) if f"keys.{m}" in stored}
        expert.load_state_dict({name.removeprefix("expert."): t for name, t in stored.items()})
    expert.requires_grad_(False)
    return keys
