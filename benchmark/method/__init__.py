"""What a method implements: a `Method`, which says what is trained, and its `Expert`.

A backbone has two *towers*, the image encoder and the text encoder. A *slot* is a token position
that a prompt is written to, and a *site* is an operation inside a layer that an expert may change.
A *route* is the task that the router chose for a query.
"""

from benchmark.method.base import OVERWRITING, Method
from benchmark.method.expert import Expert, SiteCall
from benchmark.method.setup import Role, Setup, Site
from benchmark.method.training import (
    EmbeddedPairs,
    Losses,
    Outputs,
    Ranking,
    Step,
    TaskData,
    Unprompted,
)

__all__ = [
    "OVERWRITING",
    "EmbeddedPairs",
    "Expert",
    "Losses",
    "Method",
    "Outputs",
    "Ranking",
    "Role",
    "Setup",
    "Site",
    "SiteCall",
    "Step",
    "TaskData",
    "Unprompted",
]
