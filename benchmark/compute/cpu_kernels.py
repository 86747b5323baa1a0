"""Faster x86 kernels for the functions that the libraries' layers call.

They are swapped in at the level of `torch.nn.functional`, because open_clip and torchvision hand
their attention weights to `linear` without calling a module.
"""

from collections.abc import Callable, Container
from functools import cache, cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


def available(dtype: torch.dtype) -> bool:
    """Whether oneDNN has instructions for this type that make it the faster library here."""
    cpu = torch.cpu.get_capabilities()
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16"))
    # With AVX2 alone, PyTorch's default product is a tenth faster than the packed one.
    return dtype == torch.float32 and bool(cpu.get("avx512_f"))


@cache
def packing_works(dtype: torch.dtype) -> bool:
    """The packed product rests on two private operators, which any release may change or drop."""
    if not available(dtype):
        return False
    weight = (torch.arange(48) % 5).view(8, 6).to(dtype)
    x = weight[:3]
    bias = weight[:, 0].contiguous()
    try:
        return _product(x, _pack(weight), bias).equal(F.linear(x, weight, bias))
    except AttributeError, RuntimeError, TypeError:
        return False


def base_parameter(weight: Tensor) -> Tensor:
    """The parameter behind a weight that reaches `linear`: open_clip passes thirds of one."""
    return weight if weight._base is None else weight._base


class _PackedWeight:
    """A frozen matrix in oneDNN's blocked layout, packed for each direction on first use."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    @cached_property
    def forward(self) -> Tensor:
        return _pack(self.weight)

    @cached_property
    def backward(self) -> Tensor:
        return _pack(self.weight.T)


def _pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)
    return packed


def _product(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(
        x.contiguous(), packed, bias, "none", [], ""
    )
    return result


def product_with(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    """x -> x @ matrixᵀ on any device, for a matrix that is used many times."""
    if not (matrix.is_cpu and packing_works(matrix.dtype)):
        return partial(F.linear, weight=matrix)
    return partial(_product, packed=_pack(matrix), bias=None)


class _FrozenLinear(torch.autograd.Function):
    """A linear layer that passes a gradient to its input alone."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, packed: _PackedWeight, bias: Tensor | None) -> Tensor:
        ctx.packed = packed
        return _product(x, packed.forward, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, ctx.packed.backward, None), None, None


class FastKernels(TorchFunctionMode):
    """Each replacement returns None for a call that it does not improve."""

    def __init__(self, fixed: Container[int], dtype: torch.dtype) -> None:
        """`fixed` holds the `id` of each weight that never changes."""
        super().__init__()
        self._fixed = fixed if packing_works(dtype) else ()
        self._packed: dict[tuple[int, torch.Size], _PackedWeight] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        replacement = self._linear if func is F.linear else _REPLACEMENTS.get(func)
        result = replacement(*args, **kwargs) if replacement else None
        return func(*args, **kwargs) if result is None else result

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        if id(base_parameter(weight)) not in self._fixed:
            return None
        if bias is not None and id(base_parameter(bias)) not in self._fixed:
            return None
        packed = self._packed.setdefault((weight.data_ptr(), weight.shape), _PackedWeight(weight))
        result: Tensor = _FrozenLinear.apply(x.to(weight.dtype), packed, bias)
        return result


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """In bf16, two plain products beat PyTorch's fused CPU kernel at these lengths."""
    if query.dtype != torch.bfloat16 or dropout_p or is_causal or enable_gqa:
        return None
    scores = (query * (scale or query.shape[-1] ** -0.5)) @ key.transpose(-1, -2)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -torch.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask.to(scores.dtype)
    return scores.softmax(-1) @ value


def _gelu(x: Tensor, approximate: str = "none") -> Tensor | None:
    """The exact form is the faster one here, and within 5e-4 of the tanh form."""
    return F.gelu(x) if x.dtype == torch.bfloat16 else None


_REPLACEMENTS: dict[object, Callable[..., Tensor | None]] = {
    F.scaled_dot_product_attention: _attention,
    F.gelu: _gelu,
}
