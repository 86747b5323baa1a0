"""A method and its routers as they go through the tasks: what trains, what is frozen and stored."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmark.engine.task_weights import save_task, stored_task
from benchmark.errors import BenchmarkError
from benchmark.method import Expert, Method
from benchmark.routing import Router
from benchmark.settings import Modality
from benchmark.utils.storage import derived_seed


class Learner:
    def __init__(
        self, method: Method, routers: Mapping[Modality, Router], seed: int, device: torch.device
    ) -> None:
        self.method = method
        self.routers = routers
        self.seed = seed
        self.device = device
        self._reusable: list[nn.Parameter] = []  # frozen by us, and open to a later task

    def afresh(self) -> Learner:
        """The same method and routers, before their first task."""
        method = type(self.method)(self.method.options, self.method.setup)
        routers = {m: type(r)(m, r.seed, r.options) for m, r in self.routers.items()}
        return Learner(method, routers, self.seed, self.device)

    def begin(self, task: str) -> Expert | None:
        """The task's expert. Its parameters that require a gradient are those to train.

        An expert may share or copy earlier parameters to go on training them. Whatever the method
        freezes itself stays frozen, and so does a whole earlier expert that the new one holds.
        """
        earlier = [expert for expert in self.method.experts.values() if expert]
        torch.manual_seed(derived_seed(self.seed, task))

        # Offer the earlier parameters, so that a copy of one is trainable too.
        for parameter in self._reusable:
            parameter.requires_grad_(True)
        with torch.no_grad():  # Nothing that it keeps of an earlier expert may carry a graph.
            expert = self.method.begin_task(task)

        # Freeze again all that the new expert does not go on training.
        parts = list(expert.modules())[1:] if expert else []
        for held in set(parts).intersection(earlier):
            held.requires_grad_(False)
        self._reusable = [parameter for parameter in self._reusable if parameter.requires_grad]
        in_new_expert = set(expert.parameters()) if expert else set()
        for parameter in set(self._reusable) - in_new_expert:
            parameter.requires_grad_(False)
        return expert.to(self.device) if expert else None

    def freeze(self, expert: Expert | None) -> None:
        """After its task's training."""
        self.method.during_task.clear()
        if expert:
            trained = [parameter for parameter in expert.parameters() if parameter.requires_grad]
            self._reusable = list(dict.fromkeys([*self._reusable, *trained]))
            expert.zero_grad()
            expert.eval().requires_grad_(False)

    @property
    def memory(self) -> dict[str, Tensor]:
        for name, value in self.method.memory.items():
            if not (isinstance(name, str) and isinstance(value, Tensor)):
                raise BenchmarkError(
                    f"A method's `memory` holds tensors under text names, unlike {name!r}."
                )
        return self.method.memory

    def set_memory(self, memory: Mapping[str, Tensor]) -> None:
        self.method.memory.clear()
        self.method.memory.update({name: tensor.to(self.device) for name, tensor in memory.items()})

    def save(self, folder: Path, stage: int, expert: Expert | None) -> None:
        weights = expert.state_dict() if expert else {}
        keys: dict[str, Tensor] = {m: router.keys[stage] for m, router in self.routers.items()}
        save_task(folder, stage, {"expert": weights, "memory": self.memory, "keys": keys})

    def load(self, folder: Path, stage: int, expert: Expert | None, with_keys: bool) -> None:
        with stored_task(folder, stage) as stored:
            if expert:
                expert.load_state_dict(stored["expert"])
            self.set_memory(stored["memory"])
            if with_keys:
                for modality, router in self.routers.items():
                    router.keys.append(stored["keys"][modality])

    def restore(self, folder: Path, tasks: Sequence[str]) -> None:
        """Go through a run's finished tasks."""
        for stage, task in enumerate(tasks):
            expert = self.begin(task)
            is_superseded = stage < len(tasks) - 1 and self.keeps_last_task_only(expert)
            if self.method.trains and not is_superseded:
                self.load(folder, stage, expert, with_keys=True)
            self.freeze(expert)

    def keeps_last_task_only(self, expert: Expert | None) -> bool:
        """A copy of the backbone for every task and epoch would fill the disk.

        So if one expert trains the backbone through all tasks, only the last finished task is
        stored, and an interrupted task starts again.
        """
        is_only_expert = all(other is expert for other in self.method.experts.values())
        return bool(expert and expert.backbone_weights() and is_only_expert and not self.routers)

    def kept_bytes(self) -> int:
        """Of the tensors that serve queries or later tasks. A shared one counts once."""
        experts = list(self.method.experts.values())
        tensors = list(self.memory.values())
        for expert in experts if self.routers else experts[-1:]:
            tensors += expert.state_dict(keep_vars=True).values() if expert else []
        for router in self.routers.values():
            tensors += [*router.keys, *router.sums.values()]
        return sum(tensor.nbytes for tensor in set(tensors))
