"""Running a frozen model with other tensors in place of its weights, which stay as they are."""

from collections.abc import Callable, Mapping

from torch import Tensor, nn
from torch.func import functional_call


class _Caller(nn.Module):
    """`functional_call` calls a module, and our passes step through a model from outside."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward[Result](self, work: Callable[[], Result]) -> Result:
        return work()


def with_substitutes[Result](
    model: nn.Module, weights: Mapping[str, Tensor], work: Callable[[], Result]
) -> Result:
    """No other thread may use the model meanwhile."""
    named = {f"model.{name}": weight for name, weight in weights.items()}
    result: Result = functional_call(_Caller(model), named, (work,), tie_weights=False)
    return result
