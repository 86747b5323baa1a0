"""From a router's answer to each query's output. Evaluation and prediction both go this way.

Shapes: Q queries, K tasks so far.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.errors import BenchmarkError
from benchmark.routing import NO_TASK, Router
from benchmark.tracks.base import Track

OutputsOf = Callable[[int, Tensor], Tensor]  # from a route and some queries' rows to their outputs

_ROUNDING = 1e-5


def checked_routes(router: Router, features: Tensor) -> Tensor:
    """The router's answer: a task for each query (Q,), or weights (Q, K)."""
    routes = router.route(features)
    tasks = len(router.keys)
    if routes.is_floating_point():
        fits = routes.shape == (len(features), tasks)
        is_sound = fits and (routes >= 0).all() and (routes.sum(1) <= 1 + _ROUNDING).all()
    else:
        fits = routes.shape == (len(features),)
        is_sound = fits and ((routes >= NO_TASK) & (routes < tasks)).all()
    if not is_sound:
        raise BenchmarkError(
            f"{type(router).__name__}.route must return integers (queries,), each an index into "
            "`keys` or NO_TASK, or else weights (queries, tasks) that are not negative and whose "
            "rows add up to at most 1."
        )
    return routes.float() if routes.is_floating_point() else routes.long()


def _with_frozen(weights: Tensor) -> Tensor:
    """(Q, 1 + K). The frozen model's weight comes first, so that a column is its route plus one."""
    remainder = F.threshold(1 - weights.sum(1, keepdim=True), _ROUNDING, 0)
    return torch.cat([remainder, weights], dim=1)


def main_routes(routes: Tensor) -> Tensor:
    """(Q,): for weights, the route with the largest."""
    return routes if routes.ndim == 1 else _with_frozen(routes).argmax(1) + NO_TASK


def serve(track: Track, routes: Tensor, outputs_of: OutputsOf) -> Tensor:
    """Each query's embedding or boxes. An expert sees only the queries that it has a share in."""
    if routes.ndim == 1:
        return _from_one_expert(routes, outputs_of)
    weights = _with_frozen(routes)
    most_experts = int(weights.count_nonzero(1).max())
    weights, columns = weights.sort(dim=1, descending=True, stable=True)
    weights = weights[:, :most_experts]
    # A row for each pair of a query and an expert with a share in it
    queries, places = weights.nonzero().T
    routes_of_pairs = columns[queries, places] + NO_TASK
    of_pairs = _from_one_expert(routes_of_pairs, lambda r, rows: outputs_of(r, queries[rows]))
    outputs = of_pairs.new_zeros(*weights.shape, *of_pairs.shape[1:])
    outputs[queries, places] = of_pairs
    return track.mix(outputs, weights)


def _from_one_expert(routes: Tensor, outputs_of: OutputsOf) -> Tensor:
    outputs = None
    for route in routes.unique().tolist():
        rows = (routes == route).nonzero()[:, 0]
        values = outputs_of(route, rows)
        if outputs is None:
            outputs = values.new_empty(len(routes), *values.shape[1:])
        outputs[rows] = values
    assert outputs is not None
    return outputs
