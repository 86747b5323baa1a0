"""Control: each query is given its true task."""

from torch import Tensor

from benchmark.errors import BenchmarkError
from benchmark.routing.base import Router


class TrueTask(Router):
    given_true_task = True

    def route(self, features: Tensor) -> Tensor:
        raise BenchmarkError(
            "This run's router needs the true task, which only test queries have. "
            "`run --trained RUN` gives its weights another router."
        )
