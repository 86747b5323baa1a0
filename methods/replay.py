"""Experience replay: fine-tuning on each task together with a reservoir of earlier examples.

The reservoir is the runner's `--train.replay`, which any method can be given.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from methods.finetune import Finetune


class Replay(Finetune):
    ignores = Finetune.ignores  # A subclass does not inherit these.
    defaults: ClassVar[Mapping[str, Any]] = {**Finetune.defaults, "train.replay": 0.01}
