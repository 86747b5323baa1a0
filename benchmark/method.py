"""What a method implements: a `Method`, which says what is trained, and its `Expert`.

A backbone has two *towers*, the image encoder and the text encoder. A *slot* is a token position
that a prompt is written to. A *route* is the task that the router chose for a query.

Shapes: B batch, D prompted layers, N slots, C a tower's width, E a feature's width, P boxes,
T tokens.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from benchmark.settings import Modality

OVERWRITING = ("prompts.keep_patches", "prompts.keep_words")
"""The settings that matter only to an expert that `overwrites`, for `Method.ignores`."""

Unprompted = dict[Modality, Tensor]
"""Unit-length features (B, E) of the frozen model, for each modality that routes."""


@dataclass(frozen=True)
class Setup:
    """All that a method is told about the run."""

    widths: Mapping[Modality, int]
    """The width C of each tower's tokens, under "image" and "text"."""

    layers: int
    """How many layers a tower has. If the towers differ, it is the smaller number."""

    slots: int
    """The number N of prompt vectors in a layer: `--prompts.slots`."""

    depth: int
    """The number D of layers that a deep prompt should enter, from the first: `--prompts.depth`."""

    related: frozenset[frozenset[str]]
    """Pairs of task names that count as similar. Ask with `{a, b} in setup.related`."""

    feature_widths: Mapping[Modality, int]
    """The width E of the frozen model's features, for each modality that routes."""

    projections: Mapping[str, tuple[int, int]]
    """The input and output widths of each attention projection in both towers, by its name."""

    layer_of: Mapping[str, int]
    """The layer of each attention projection, counted from 0."""

    has_boxes: bool
    """Whether the track predicts boxes, so that an expert's `rescore` would be called."""


class Expert(nn.Module):
    """The learned weights that serve a query. All that it depends on is in its `state_dict`.

    Override only the hooks that you need: `prompts`, `prompts_for`, `fuse`, `adapt`, `rescore`.
    """

    overwrites: ClassVar[bool] = False
    """Whether a prompt replaces what its slots hold. Otherwise it is added."""

    reads_features: ClassVar[bool] = False
    """Whether `prompts_for` and the method's `extra_losses` get unprompted features."""

    rescores_boxes: ClassVar[bool] = False
    """Whether `rescore` is called, in grounding."""

    thread_safe: ClassVar[bool] = False
    """Whether its hooks change nothing and draw no random numbers. This is not inherited.

    Retrieval on a CPU then runs two passes at once, which is faster.
    """

    fused_layers: range = range(0)
    """The layers before which `fuse` is called."""

    adapted: Collection[str] = ()
    """The attention projections for which `adapt` is called."""

    def __init_subclass__(cls) -> None:
        cls.thread_safe = vars(cls).get("thread_safe", False)
        # A hook that an expert defines is meant to be called, whether or not it set the flag.
        for hook, flag in (("prompts_for", "reads_features"), ("rescore", "rescores_boxes")):
            if hook in vars(cls) and flag not in vars(cls):
                setattr(cls, flag, True)

    def prompts(self) -> dict[Modality, Tensor]:
        """The prompt (D, N, C) of each tower that has one."""
        return {}

    def prompts_for(self, modality: Modality, features: Tensor) -> dict[Modality, Tensor]:
        """Prompts (D, B, N, C) in place of `prompts`, for queries with these features (B, E)."""
        return self.prompts()

    def fuse(
        self, layer: int, modality: Modality, slots: Tensor, other: Tensor, scale: float
    ) -> Tensor:
        """New values for one tower's slots (B, N, C), given what the other tower shows.

        `scale` is the factor that this layer's prompt was multiplied by.
        """
        raise NotImplementedError

    def adapt(self, projection: str, inputs: Tensor) -> Tensor:
        """What is added to a frozen attention projection's output."""
        raise NotImplementedError

    def rescore(self, boxes: Tensor, logits: Tensor, words: Tensor) -> Tensor:
        """What is added to the logits (B, P) of candidate boxes (B, P, 4), as corners in 0..1.

        `words` (B, T, C) are the expression's tokens before the first layer, padded with zeros.
        """
        raise NotImplementedError

    def routing_keys(self) -> dict[Modality, Tensor]:
        """A trained key (E,) for each modality that routes, if it has any."""
        return {}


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

    def extra_losses(self, task: str, features: Unprompted) -> dict[str, Tensor]:
        """Weighted terms that are added to the track's loss at every step, by name.

        `features` holds the batch's unprompted features if the expert `reads_features`.
        """
        return {}

    def expert(self, route: str) -> Expert | None:
        """The weights for queries that were routed to this task."""
        return self.experts[route]
