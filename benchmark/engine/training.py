"""Train one expert on one task."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchmark.compute.runtime import require_finite
from benchmark.engine.batches import Batches
from benchmark.engine.gradients import Gradients
from benchmark.errors import BenchmarkError
from benchmark.method import Expert, Losses, Method
from benchmark.settings import Settings, TrainSettings
from benchmark.utils.storage import derived_seed


def _parameter_groups(expert: Expert) -> list[dict[str, Any]]:
    """The trained parameters: those that the expert puts in no group, and then its own groups."""
    groups = [
        {**group, "params": [p for p in group["params"] if p.requires_grad]}
        for group in expert.parameter_groups()
    ]
    grouped = {parameter for group in groups for parameter in group["params"]}
    others = [p for p in expert.parameters() if p.requires_grad and p not in grouped]
    return [group for group in [{"params": others}, *groups] if group["params"]]


def _optimizer(expert: Expert, train: TrainSettings) -> torch.optim.Optimizer:
    groups = _parameter_groups(expert)
    if any("lr" in group for group in groups):
        raise BenchmarkError("The schedule sets a group's `lr`. Give it a `rate_factor` instead.")
    common: dict[str, Any] = {"lr": train.rate, "weight_decay": train.weight_decay, "fused": True}
    if train.optimizer == "adamw":
        return torch.optim.AdamW(groups, **common)
    optimizer = torch.optim.SGD(groups, momentum=0.9, **common)
    for group in groups:  # If fp16 skips its first step, it leaves these uninitialised.
        for parameter in group["params"]:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def learning_rate(settings: Settings, epoch: int, step: int, steps_per_epoch: int) -> float:
    """A cosine decay over the task, times a linear warm-up. `step` counts within the epoch.

    The warm-up is a number of steps, not a share of them, so a small task never reaches the peak.
    """
    train = settings.train
    epochs_done = epoch + step / steps_per_epoch if train.decay_every == "step" else epoch
    decay = (1 + math.cos(math.pi * epochs_done / settings.epochs)) / 2
    steps_done = epoch * steps_per_epoch + step
    warmup = min(1, (steps_done + 1) / max(1, train.warmup_steps))
    return train.rate * decay * warmup


class Trainer:
    """The optimiser and the epochs of one task."""

    def __init__(
        self,
        method: Method,
        task: str,
        expert: Expert,
        batches: Batches,
        reference: Batches | None = None,
    ) -> None:
        """`reference` is the data of `train.reference`."""
        self.method = method
        self.task = task
        self.expert = expert
        self.on_step: Callable[[int, Losses], None] = lambda steps_done, losses: None
        self.batches = batches
        self.reference = reference
        self.backbone = batches.track.backbone
        self.settings = batches.settings
        expert.train()
        for part in expert.modules():
            if isinstance(part, Expert) and not any(p.requires_grad for p in part.parameters()):
                part.eval()  # an earlier expert that this one holds
        self.gradients = Gradients(batches.track, method, task, expert)
        self.optimizer = _optimizer(expert, self.settings.train)

    def _stateful(self) -> dict[str, Any]:
        return {"expert": self.expert, "optimizer": self.optimizer, "scaler": self.gradients.scaler}

    def state(self) -> dict[str, Any]:
        """All that is needed to carry on after an epoch."""
        return {name: part.state_dict() for name, part in self._stateful().items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])

    def run_epoch(self, epoch: int, advance: Callable[[float], None]) -> dict[str, float]:
        """One pass over the examples. Returns the mean of each loss."""
        seed = self.batches.seed_of(epoch)
        torch.manual_seed(seed)
        rows = self.batches.rows_of(epoch)
        steps = len(rows)
        loaded = self.batches.load(rows, seed, self.expert)
        both = zip(loaded, self._reference_batches(steps, seed), strict=True)

        totals: Losses = {}
        self.backbone.model.train(self.settings.train.noise)
        try:
            for step, (batch, reference_batch) in enumerate(both):
                rate = learning_rate(self.settings, epoch, step, steps)
                losses = self.step(batch, rate, reference_batch)
                for name, loss in losses.items():
                    totals[name] = totals.get(name, 0) + loss
                steps_done = epoch * steps + step + 1
                self.on_step(steps_done, losses)
                with torch.no_grad():
                    self.method.after_step(self.task, steps_done, self.settings.epochs * steps)
                advance(len(rows[step]))
        finally:
            self.backbone.model.eval()
        # Checked once an epoch, since a check at every step would make the host wait for the GPU.
        require_finite(torch.stack(list(totals.values())), "The training loss")
        sums = [parameter.detach().sum() for parameter in self.gradients.parameters]
        require_finite(torch.stack(sums), "A trained weight")
        return {name: total.item() / steps for name, total in totals.items()}

    def _reference_batches(self, steps: int, seed: int) -> Iterator[Any]:
        if self.reference is None:
            return itertools.repeat(None, steps)
        seed = derived_seed(seed, "reference")
        return self.reference.load(self.reference.drawn_rows(steps, seed), seed, self.expert)

    def step(self, batch: Any, rate: float, reference_batch: Any = None) -> Losses:
        """One update of the weights."""
        clip_norm = self.settings.train.clip_norm
        scaler = self.gradients.scaler
        losses = self.gradients.compute(batch, reference_batch)
        if clip_norm:
            scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.gradients.parameters, clip_norm, foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get("rate_factor", 1)
        scaler.step(self.optimizer)
        scaler.update()
        return losses
