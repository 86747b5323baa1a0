"""A task's learned weights and routing keys, as one safetensors file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
import torch

from benchmark.backbones.weights import reading
from benchmark.memo import weights_of
from benchmark.method import Expert, Method
from benchmark.routing import Router
from benchmark.settings import Modality
from benchmark.storage import derived_seed, write_atomically


def _path(folder: Path, stage: int) -> Path:
    return folder / "weights" / f"task-{stage:02}.safetensors"


def save_task(
    folder: Path, stage: int, expert: Expert | None, routers: Mapping[Modality, Router]
) -> None:
    tensors = {f"expert.{name}": tensor for name, tensor in weights_of(expert).items()}
    tensors |= {f"keys.{modality}": router.keys[stage] for modality, router in routers.items()}
    write_atomically(_path(folder, stage), safetensors.torch.save(tensors))


def load_task(
    folder: Path,
    stage: int,
    expert: Expert | None,
    routers: Mapping[Modality, Router] | None = None,
) -> None:
    """Fill and freeze the expert, and hand the task's keys to the routers."""
    with reading(path := _path(folder, stage)):
        stored = safetensors.torch.load(path.read_bytes())
        for modality, router in (routers or {}).items():
            router.keys.append(stored[f"keys.{modality}"])
        if expert:
            own = {
                n.removeprefix("expert."): t for n, t in stored.items() if n.startswith("expert.")
            }
            expert.load_state_dict(own)
            expert.eval().requires_grad_(False)


def begin_seeded(method: Method, task: str, seed: int, device: torch.device) -> Expert | None:
    torch.manual_seed(derived_seed(seed, task))
    expert = method.begin_task(task)
    return expert and expert.to(device)


def restore(
    folder: Path,
    tasks: Sequence[str],
    method: Method,
    routers: Mapping[Modality, Router],
    seed: int,
    device: torch.device,
) -> None:
    """Take a new method and its routers through a run's finished tasks."""
    for stage, task in enumerate(tasks):
        expert = begin_seeded(method, task, seed, device)
        if method.trains:
            load_task(folder, stage, expert, routers)
