"""What a method implements.

Shapes: B batch, D prompted layers, N slots, C a tower's width.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from benchmark.settings import Modality


@dataclass(frozen=True)
class Setup:
    """All that a method is told about the run."""

    widths: Mapping[Modality, int]
    layers: int
    slots: int
    depth: int
    related: frozenset[frozenset[str]]


class Expert(nn.Module, ABC):
    """The learned weights that serve a query."""

    overwrites: ClassVar[bool] = False
    """Whether a prompt replaces what its slots hold. Otherwise it is added."""

    fused_layers: range = range(0)
    """The layers before which `fuse` is called."""

    @abstractmethod
    def prompts(self) -> dict[Modality, Tensor]:
        """Each tower's prompt, (D, N, C)."""

    def fuse(
        self, layer: int, modality: Modality, slots: Tensor, other: Tensor, scale: float
    ) -> Tensor:
        """New values for one tower's slots (B, N, C), given what the other tower shows.

        `scale` is the factor that this layer's prompt was multiplied by.
        """
        raise NotImplementedError


class Method(ABC):
    """Says what is trained for a task, what extra loss it pays, and what serves a route.

    A method never receives test data. The router picks a route, and the method only maps it to
    an expert.
    """

    label: str
    trains: ClassVar[bool] = True
    """A method that trains nothing needs no training data."""

    @dataclass(frozen=True)
    class Options:
        """The method's own settings: `--options.NAME` on the command line."""

    def __init__(self, options: Any, setup: Setup) -> None:
        self.options = options
        self.setup = setup
        self.experts: dict[str, Expert | None] = {}

    @abstractmethod
    def new_expert(self) -> Expert | None:
        """What the next task trains, or None to use the backbone as it is."""

    def begin_task(self, task: str) -> Expert | None:
        self.experts[task] = self.new_expert()
        return self.experts[task]

    def extra_losses(self, task: str) -> dict[str, Tensor]:
        """Weighted terms that are added to the track's loss at every step."""
        return {}

    def expert(self, route: str) -> Expert | None:
        """The weights for queries that were routed to this task."""
        return self.experts[route]
