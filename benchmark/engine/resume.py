"""A run's working state, which lasts only until the run finishes."""

import io
import shutil
from pathlib import Path
from typing import Any

import torch

from benchmark.backbones.weights import reading
from benchmark.utils.storage import write_atomically


class ResumeState:
    def __init__(self, run: Path) -> None:
        self.folder = run / "resume"

    def save(self, name: str, state: Any) -> None:
        buffer = io.BytesIO()
        torch.save(state, buffer)
        write_atomically(self.folder / f"{name}.pt", buffer)

    def load(self, name: str) -> Any:
        path = self.folder / f"{name}.pt"
        if not path.exists():
            return None
        with reading(path):
            return torch.load(path, "cpu", weights_only=True)

    def drop(self, name: str) -> None:
        (self.folder / f"{name}.pt").unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
