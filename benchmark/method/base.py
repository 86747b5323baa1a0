"""What is trained for each task, what extra loss it pays, and what serves a query."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from benchmark.method.expert import Expert
from benchmark.method.setup import Setup
from benchmark.method.training import Losses, Step, TaskData, Unprompted

OVERWRITING = ("prompts.keep_patches", "prompts.keep_words")
"""The settings that matter only to an expert that `overwrites`, for `Method.ignores`."""


class Method(ABC):
    """Says what is trained for a task, what extra loss it pays, and what serves a route.

    A method never receives test data. The router picks a route, and the method only maps it to
    an expert.
    """

    label: str
    """Its name in tables; by default the class's."""

    trains: ClassVar[bool] = True
    """A method that trains nothing needs no training data."""

    per_task: ClassVar[bool] = True
    """If false, one expert is trained through all tasks, and nothing is routed."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings by dotted name, which override the backbone's. The suite, recipe and user win."""

    search: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """Values that `tune` tries beside the learning rate, by the setting's dotted name."""

    ignores: ClassVar[Collection[str]] = ()
    """Settings, or whole sections such as "prompts", that make no difference to this method.

    Such a flag is refused, and in a grid it makes no new run. This is not inherited.
    """

    @dataclass(frozen=True)
    class Options:
        """The method's own settings: `--options.NAME` on the command line."""

    def __init_subclass__(cls) -> None:
        cls.label = vars(cls).get("label", cls.__name__)  # An inherited label would misname it.
        # A subclass may read what its parent ignores.
        cls.ignores = vars(cls).get("ignores", ())
        if "ignored_options" not in vars(cls):
            cls.ignored_options = vars(Method)["ignored_options"]  # type: ignore[method-assign]

    @classmethod
    def is_routed(cls) -> bool:
        """Whether a router has to choose among several experts."""
        return cls.trains and cls.per_task

    @classmethod
    def defines(cls, hook: str) -> bool:
        """Whether the class overrides this hook. Work that only a hook needs is skipped if not."""
        return getattr(cls, hook) is not getattr(Method, hook)

    @classmethod
    def ignored_options(cls, options: Any) -> Collection[str]:
        """Options that have no effect, given the values of the others. This is not inherited."""
        return ()

    def __init__(self, options: Any, setup: Setup) -> None:
        self.options = options
        self.setup = setup
        self.experts: dict[str, Expert | None] = {}
        """The expert of each task so far, in the order in which the tasks came."""
        self.memory: dict[str, Tensor] = {}
        """State that outlives a task, such as EWC's Fisher. It is saved and restored with a run."""
        self.during_task: dict[str, Any] = {}
        """What `before_training` prepares, such as a teacher. It is emptied after each task."""

    @abstractmethod
    def new_expert(self) -> Expert | None:
        """What the next task trains, or None to use the backbone as it is."""

    def begin_task(self, task: str) -> Expert | None:
        """Called once before each task. Returns the expert that the task trains."""
        if self.per_task or not self.experts:
            expert = self.new_expert()
        else:
            expert = next(iter(self.experts.values()))  # The first one serves all tasks.
        self.experts[task] = expert
        return expert

    def before_training(self, task: str, data: TaskData) -> None:  # noqa: B027
        """Called after `begin_task`, unless the task's weights are loaded instead of trained."""

    def extra_losses(self, task: str, features: Unprompted) -> Losses:
        """Weighted terms that are added to the track's loss at every step, by name.

        `features` holds the batch's unprompted features if the expert `reads_features`.
        """
        return {}

    def output_losses(self, task: str, step: Step) -> Losses:
        """Like `extra_losses`, from the model's outputs. Each term is a mean over the queries."""
        return {}

    def reference_losses(self, task: str, step: Step) -> Losses:
        """Like `output_losses`, on a batch of `--train.reference`, or else on the task's own."""
        return {}

    def after_step(self, task: str, steps_done: int, steps: int) -> None:  # noqa: B027
        """Called after each of the task's `steps` updates of the weights."""

    def after_training(self, task: str, data: TaskData) -> None:  # noqa: B027
        """What this leaves in the expert and in `memory` is evaluated and stored."""

    def expert(self, route: str) -> Expert | None:
        """The weights for queries that were routed to this task."""
        return self.experts[route]
