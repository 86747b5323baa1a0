"""A task's learned weights, the method's memory and the routing keys, as one safetensors file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
from torch import Tensor

from benchmark.backbones.weights import reading
from benchmark.errors import BenchmarkError
from benchmark.utils.storage import write_atomically

Sections = dict[str, dict[str, Tensor]]  # "expert", "memory" and "keys", each with its tensors


def _path(folder: Path, stage: int) -> Path:
    return folder / "weights" / f"task-{stage:02}.safetensors"


def _cpu_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, as tied weights do."""
    return {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}


def save_task(folder: Path, stage: int, sections: Mapping[str, Mapping[str, Tensor]]) -> None:
    tensors = {
        f"{section}.{name}": tensor
        for section, named in sections.items()
        for name, tensor in named.items()
    }
    write_atomically(_path(folder, stage), safetensors.torch.save(_cpu_copies(tensors)))


def drop_tasks_before(folder: Path, stage: int) -> None:
    for earlier in range(stage):
        _path(folder, earlier).unlink(missing_ok=True)


@contextmanager
def stored_task(folder: Path, stage: int) -> Iterator[Sections]:
    """A tensor that is missing or does not fit, within the block, is blamed on the file."""
    path = _path(folder, stage)
    if not path.exists():
        raise BenchmarkError(f"{path} is missing from its run.")
    with reading(path):
        sections: Sections = {"expert": {}, "memory": {}, "keys": {}}
        for name, tensor in safetensors.torch.load(path.read_bytes()).items():
            section, _, own_name = name.partition(".")
            sections[section][own_name] = tensor
        yield sections
