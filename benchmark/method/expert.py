"""The learned weights that serve a query, and the places where they enter the backbone.

Shapes: B batch, D prompted layers, N slots, C a tower's width, E a feature's width, P boxes,
T tokens, H heads.
"""

import copy
from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor, nn

from benchmark.method.setup import Site
from benchmark.settings import Modality


class SiteCall(NamedTuple):
    """One pass through a site. A last layer may leave out the tokens that nothing reads."""

    site: Site

    inputs: tuple[Tensor, ...]
    """One tensor (B, ..., C). For attention: the queries, keys and values (B, H, T, C / H).

    Where a tower attends within windows, their first axis has each sample's windows in turn.
    """

    output: Tensor
    """What the frozen model computed from them."""

    attention_mask: Tensor | None
    """For attention: what was added to the scores."""

    features: Tensor | None
    """Each query's unprompted feature (B, E), if the expert `reads_features`."""

    is_token: Tensor | None
    """(B, T): false at a text's padding. None where the tower reads every position."""

    summarise: Callable[[Tensor], Tensor]
    """From (B, ..., C) to (B, C): the class token, a causal text's end token, or else the mean."""


class Expert(nn.Module):
    """The learned weights that serve a query. All that it depends on is in its `state_dict`.

    Override only the hooks that you need.
    """

    overwrites: ClassVar[bool] = False
    """Whether a prompt replaces what its slots hold. Otherwise it is added."""

    reads_features: ClassVar[bool] = False
    """Whether its hooks and `Method.extra_losses` get unprompted features."""

    rescores_boxes: ClassVar[bool] = False
    """Whether `rescore` is called, in grounding."""

    thread_safe: ClassVar[bool] = False
    """Whether its hooks change nothing and draw no random numbers. This is not inherited.

    Retrieval on a CPU then runs two passes at once, and `--cuda_graphs` can record its steps.
    """

    fused_layers: range = range(0)
    """The layers before which `fuse` is called."""

    adapted: Collection[str] = ()
    """The names of the sites for `intervene` or `adapt`, and of the projections for `adapt`."""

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
        """What is added to the output of a frozen projection, or of a site with one input."""
        raise NotImplementedError

    def intervene(self, call: SiteCall) -> Tensor:
        """What a site gives out, in place of `call.output`."""
        update = self.adapt(call.site.name, call.inputs[0])
        return call.output + update.to(call.output.dtype)

    def backbone_weights(self) -> dict[str, Tensor]:
        """Tensors that stand in for those of `Setup.pretrained_weights`, under the same names."""
        return {}

    def rescore(self, boxes: Tensor, logits: Tensor, words: Tensor) -> Tensor:
        """What is added to the logits (B, P) of candidate boxes (B, P, 4), as corners in 0..1.

        `words` (B, T, C) are the expression's tokens before the first layer, padded with zeros.
        """
        raise NotImplementedError

    def refine_embeddings(
        self, modality: Modality, embeddings: Tensor, features: Tensor | None
    ) -> Tensor:
        """In retrieval, what stands in for a tower's unit-length embeddings (B, E).

        The result is scaled to unit length. It may be wider, if it is so in both modalities; the
        frozen model's embeddings then get zeros at their end.
        """
        return embeddings

    def routing_keys(self) -> dict[Modality, Tensor]:
        """A trained key (E,) for each modality that routes, if it has any."""
        return {}

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Parameters that the optimiser treats apart, as in `{"params": [...], "weight_decay": 0}`.

        `rate_factor` multiplies a group's learning rate. Parameters in no group get the settings.
        """
        return []

    def count_trained(self) -> int:
        """How many values a task learns, for tables. Add those that the method fits by itself."""
        return sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)

    def frozen_copy(self) -> Self:
        """The expert as it is now, to serve as a teacher or an anchor."""
        return copy.deepcopy(self).eval().requires_grad_(False)
