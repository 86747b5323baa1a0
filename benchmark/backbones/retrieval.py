"""What a backbone of the retrieval track provides."""

from typing import ClassVar

from benchmark.backbones.base import Backbone


class RetrievalBackbone(Backbone):
    """Embeds images and texts apart, in one space."""

    track = "retrieval"
    logit_scale: float  # the factor on cosines in the contrastive loss
    towers_of_query: ClassVar = {"image": ("image",), "text": ("text",)}
