"""Ridge regression onto the tasks, from running sums; independent of their order."""

from torch import Tensor

from benchmark.routing.base import LinearRouter, solve_regularised


class Ridge(LinearRouter):
    """The penalty is the Gram matrix's mean eigenvalue, so that it suits any backbone's spread."""

    def solve(self, counts: Tensor, means: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
        shares = counts / counts.sum()
        centre = shares @ means
        cross = counts[:, None] * (means - centre)  # of centred features with one-hot targets
        gram = scatter + (means - centre).T @ cross
        weights = solve_regularised(gram, gram.diagonal().mean(), cross)
        biases = shares - weights @ centre
        return weights, biases
