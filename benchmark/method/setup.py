"""What a method is told about the backbone and the run.

Shapes: D prompted layers, N slots, C a tower's width, E a feature's width.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import Tensor

from benchmark.errors import MissingSiteError
from benchmark.settings import Modality

Role = Literal["query", "key", "value", "attention", "attention_output", "mlp_in", "mlp_out", "mlp"]
"""What a site does in its layer. All are linear maps, except these two:

attention: from the queries, keys and values to each head's output
mlp: from the residual stream, before any LayerNorm, to what the MLP adds to it
"""


class Site(NamedTuple):
    """An operation of the frozen model that an expert may change."""

    tower: Modality
    layer: int  # counted from 0
    role: Role
    input_width: int
    output_width: int  # for attention, of all heads together

    @property
    def name(self) -> str:
        """For `Expert.adapted`. It can be the key of a `ParameterDict` too."""
        return f"{self.tower}/{self.layer}/{self.role}"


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

    sites: Mapping[str, Site] = field(default_factory=dict)
    """Every site of both towers, by its name. `find_sites` picks among them."""

    task_count: int = 1
    """How many tasks the run has."""

    pretrained_weights: Callable[[], dict[str, Tensor]] = dict
    """Gives a new float32 copy of each weight that `Expert.backbone_weights` may replace."""

    def find_sites(self, *roles: Role) -> list[Site]:
        """The sites with these roles. If a tower has none of a role, the run is refused."""
        found = [site for site in self.sites.values() if site.role in roles]
        for tower in self.widths:
            present = {site.role for site in found if site.tower == tower}
            for role in roles:
                if role not in present:
                    raise MissingSiteError(f"its {tower} tower has no {role!r} site")
        return found
