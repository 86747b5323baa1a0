"""Which tasks count as related, for methods with a task loss."""

import itertools
from collections.abc import Sequence

import torch.nn.functional as F

from benchmark.backbones.base import Backbone
from benchmark.backbones.encoding import encode_all
from benchmark.data.examples import SUPER_CATEGORIES, Text, task_key
from benchmark.data.selection import find_task

# Positions in SUPER_CATEGORIES whose similarity the paper puts above 0.4.
_PAPER_PAIRS = (
    (0, 4), (0, 6), (0, 7), (0, 8), (1, 9), (2, 5), (2, 6), (5, 6),
    (6, 7), (6, 9), (7, 9), (8, 10), (8, 11), (9, 10), (10, 11),
)  # fmt: skip
_RELATED_SHARE = 15 / 66  # as among the paper's tasks


def related_tasks(
    tasks: Sequence[str], listed: Sequence[tuple[str, str]] | None, backbone: Backbone
) -> frozenset[frozenset[str]]:
    """The suite's pairs; else the paper's; else the names that the backbone finds most alike."""
    by_key = {task_key(name): name for name in tasks}
    if listed is not None:
        pairs = [(find_task(a, by_key), find_task(b, by_key)) for a, b in listed]
    elif by_key.keys() <= set(SUPER_CATEGORIES):
        names = [by_key.get(name, name) for name in SUPER_CATEGORIES]
        pairs = [(names[a], names[b]) for a, b in _PAPER_PAIRS]
    else:
        pairs = _most_alike(sorted(tasks), backbone)
    return frozenset(map(frozenset, pairs))


def _most_alike(names: list[str], backbone: Backbone) -> list[tuple[str, str]]:
    # Short texts all lie close together, so no fixed threshold suits every backbone.
    embeddings = encode_all(backbone, "text", [Text(name) for name in names], None)
    unit = F.normalize(embeddings - embeddings.mean(0), dim=1)
    similarity = (unit @ unit.T).tolist()
    pairs = sorted(
        itertools.combinations(range(len(names)), 2), key=lambda p: -similarity[p[0]][p[1]]
    )
    count = round(_RELATED_SHARE * len(pairs))
    return [(names[a], names[b]) for a, b in pairs[:count]]
