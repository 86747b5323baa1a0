"""Fine-tuning: every weight of the model but the logit scale, through all tasks in turn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from msgspec import Meta
from torch import Tensor, nn

from benchmark.method import Expert, Method, Setup
from methods.lora import LowRankUpdates


class AllWeights(Expert):
    """A float32 copy of the pretrained weights, which stands in for them."""

    thread_safe = True

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        # A ParameterDict takes no dots.
        self.weights = nn.ParameterDict(
            {name.replace(".", "/"): weight for name, weight in setup.pretrained_weights().items()}
        )

    def backbone_weights(self) -> dict[str, Tensor]:
        return {name.replace("/", "."): weight for name, weight in self.weights.items()}


class SharedLora(LowRankUpdates):
    """Low-rank factors need about a hundred times the rate of whole weights."""

    thread_safe = True

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "rate_factor": 100}]


class Finetune(Method):
    label = "Fine-tuning"
    per_task = False
    ignores = ("prompts", "dataset.related")
    defaults: ClassVar[Mapping[str, Any]] = {"train.optimizer": "adamw", "train.rate": 1e-5}

    @dataclass(frozen=True)
    class Options(Method.Options):
        # A variant: above 0, one LoRA of this rank is trained instead of all weights.
        lora_rank: Annotated[int, Meta(ge=0, le=1024)] = 0

    def __init__(self, options: Any, setup: Setup) -> None:
        super().__init__(options, setup)
        if options.lora_rank:
            self.label = f"{self.label} on one LoRA"

    def new_expert(self) -> Expert:
        if self.options.lora_rank:
            return SharedLora(self.setup, self.options.lora_rank)
        return AllWeights(self.setup)

    def model(self, task: str) -> Expert:
        """The one expert, which every task trains."""
        expert = self.experts[task]
        assert expert is not None
        return expert

    def weights(self, task: str) -> dict[str, Tensor]:
        """Its parameters, by name."""
        return dict(self.model(task).named_parameters())
