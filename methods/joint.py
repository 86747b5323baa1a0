"""Control: one low-rank prompt, trained on all tasks at once. It is not continual."""

from collections.abc import Mapping
from typing import Any, ClassVar

from methods.sequential import Sequential


class Joint(Sequential):
    ignores = Sequential.ignores  # A subclass does not inherit these.
    defaults: ClassVar[Mapping[str, Any]] = {"train.all_tasks": True}
