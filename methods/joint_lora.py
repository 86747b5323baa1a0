"""Control: one LoRA, trained on all tasks at once. It is not continual.

What a continual method of its size lacks against it is the cost of learning in sequence.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from methods.lora import Lora


class JointLora(Lora):
    label = "Joint LoRA"
    per_task = False
    ignores = Lora.ignores  # A subclass does not inherit these.
    defaults: ClassVar[Mapping[str, Any]] = {"train.all_tasks": True}
