"""Where a tower's layers can be changed, and how an expert's changes reach them.

Sites are met at `torch.nn.functional`, because open_clip and torchvision call no module for some of
them. Adding updates to the weights instead would round small ones away in bf16.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from benchmark.compute.cpu_kernels import base_parameter
from benchmark.method import Expert, Role, Site, SiteCall
from benchmark.settings import Modality

# "qkv" is one matrix for queries, keys and values. "mlp_norm" is a LayerNorm before the MLP.
WeightRole = Literal[
    "qkv", "query", "key", "value", "attention_output", "mlp_norm", "mlp_in", "mlp_out"
]

_THIRDS: tuple[Role, ...] = ("query", "key", "value")


def projection_name(weight_name: str) -> str:
    return weight_name.replace(".", "/")  # An expert's ParameterDict takes no dots.


def _weight_of(func: Any, args: Any, kwargs: Mapping[str, Any]) -> Tensor | None:
    if func is F.linear:
        return base_parameter(args[1])
    return kwargs.get("weight") if func is F.layer_norm else None


@dataclass
class LayerMap:
    """What one layer of a tower consists of."""

    tower: Modality
    layer: int
    weight_names: dict[WeightRole, str] = field(default_factory=dict)
    sites: dict[Role, Site] = field(default_factory=dict)

    @cached_property
    def projections(self) -> dict[WeightRole, str]:
        """The names of its attention projections."""
        named = self.weight_names.items()
        return {role: projection_name(name) for role, name in named if not role.startswith("mlp")}

    def is_changed_by(self, expert: Expert) -> bool:
        names = [*self.projections.values(), *(site.name for site in self.sites.values())]
        return any(name in expert.adapted for name in names)

    def add_site(self, role: Role, input_width: int, output_width: int) -> None:
        self.sites[role] = Site(self.tower, self.layer, role, input_width, output_width)


class LayerMapper(TorchFunctionMode):
    """Fills a map while its layer runs. Names alone do not say in which layer a weight is used."""

    def __init__(self, layer: LayerMap, known: Mapping[int, tuple[WeightRole, str]]) -> None:
        """`known` gives the role and the name of a weight, by its `id`."""
        super().__init__()
        self.layer = layer
        self.known = known

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        weight = _weight_of(func, args, kwargs)
        if func is F.scaled_dot_product_attention:
            _, heads, _, head_width = args[0].shape
            self.layer.add_site("attention", heads * head_width, heads * head_width)
        elif weight is not None and id(weight) in self.known:
            role, name = self.known[id(weight)]
            self.layer.weight_names[role] = name
            self._add_sites(role, weight)
        return func(*args, **kwargs)

    def _add_sites(self, role: WeightRole, weight: Tensor) -> None:
        if role == "mlp_norm":
            return
        outputs, inputs = weight.shape
        if role == "qkv":
            for third in _THIRDS:
                self.layer.add_site(third, inputs, outputs // 3)
        else:
            self.layer.add_site(role, inputs, outputs)
        if role == "mlp_out":
            self.layer.add_site("mlp", outputs, outputs)


class AdaptedLayer(TorchFunctionMode):
    """While active, hands a layer's adapted projections and sites to the expert."""

    def __init__(
        self,
        expert: Expert,
        layer: LayerMap,
        weight: Callable[[str], Tensor],
        mlp_scale: float,
        new_call: Callable[..., SiteCall],
    ) -> None:
        """`weight` gives a weight by name, and `new_call` knows the batch's part of a call."""
        super().__init__()
        self.expert = expert
        self.mlp_scale = mlp_scale
        self.new_call = new_call
        self.sites = {r: site for r, site in layer.sites.items() if site.name in expert.adapted}
        self.projections = {r: n for r, n in layer.projections.items() if n in expert.adapted}
        self.roles = {id(weight(name)): role for role, name in layer.weight_names.items()}
        self.mlp_starts_at = "mlp_norm" if "mlp_norm" in layer.weight_names else "mlp_in"
        self.mlp_input = torch.empty(0)
        self.joint_input: Tensor | None = None
        self.joint_updates: tuple[Tensor, ...] = ()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        output = func(*args, **kwargs)
        if func is F.scaled_dot_product_attention:
            return self._intervene("attention", args[:3], output, kwargs.get("attn_mask"))
        role = self.roles.get(id(_weight_of(func, args, kwargs)))
        if role is None:
            return output
        inputs = args[0]
        if role == self.mlp_starts_at:
            self.mlp_input = inputs
        if role == "mlp_norm":
            return output
        if role == "mlp_in":
            return self._mlp_in(inputs, output)
        if role == "mlp_out":
            return self._mlp_out(inputs, output)
        return self._attention_projection(role, inputs, args[1], output)

    def _intervene(
        self, role: Role, inputs: tuple[Tensor, ...], output: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        if role not in self.sites:
            return output
        call = self.new_call(self.sites[role], inputs, output, mask)
        return self.expert.intervene(call).to(output.dtype)

    def _attention_projection(
        self, role: Any, inputs: Tensor, weight: Tensor, output: Tensor
    ) -> Tensor:
        if role == "qkv":
            return self._joint_projection(inputs, weight, output)
        if role in self.projections:
            output = output + self.expert.adapt(self.projections[role], inputs).to(output.dtype)
        return self._intervene(role, (inputs,), output)

    def _joint_projection(self, inputs: Tensor, weight: Tensor, output: Tensor) -> Tensor:
        """Of one matrix for queries, keys and values. It comes whole, or a third at a time."""
        whole = base_parameter(weight)
        width = len(whole) // 3
        first = 0
        if weight is not whole:
            first = int(weight.storage_offset() - whole.storage_offset()) // whole.shape[1] // width
        thirds = slice(first, first + len(weight) // width)
        if "qkv" in self.projections:
            if inputs is not self.joint_input:  # One update serves all thirds of the same input.
                self.joint_input = inputs
                update = self.expert.adapt(self.projections["qkv"], inputs)
                self.joint_updates = update.to(output.dtype).split(len(weight), dim=-1)
            output = output + self.joint_updates[first]
        if not self.sites.keys() & _THIRDS:
            return output
        parts = zip(_THIRDS[thirds], output.split(width, dim=-1), strict=True)
        return torch.cat([self._intervene(role, (inputs,), part) for role, part in parts], dim=-1)

    # The next two show the expert the MLP's hidden units at their pretrained scale.

    def _mlp_in(self, inputs: Tensor, output: Tensor) -> Tensor:
        if "mlp_in" not in self.sites:
            return output
        return self._intervene("mlp_in", (inputs,), output / self.mlp_scale) * self.mlp_scale

    def _mlp_out(self, inputs: Tensor, output: Tensor) -> Tensor:
        if "mlp_out" in self.sites:
            output = self._intervene("mlp_out", (inputs / self.mlp_scale,), output)
        return self._intervene("mlp", (self.mlp_input,), output)
