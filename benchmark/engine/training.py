"""Train one expert on one task."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from benchmark.compute.runtime import require_finite
from benchmark.data.examples import Example
from benchmark.errors import BenchmarkError
from benchmark.method import Expert, Unprompted
from benchmark.settings import Settings, TrainSettings
from benchmark.tracks.base import Losses, Track
from benchmark.utils import progress
from benchmark.utils.prefetch import chunks, prefetched
from benchmark.utils.storage import derived_seed


def _optimizer(parameters: list[nn.Parameter], train: TrainSettings) -> torch.optim.Optimizer:
    common: dict[str, Any] = {"lr": train.rate, "weight_decay": train.weight_decay, "fused": True}
    if train.optimizer == "adamw":
        return torch.optim.AdamW(parameters, **common)
    optimizer = torch.optim.SGD(parameters, momentum=0.9, **common)
    for parameter in parameters:  # If fp16 skips its first step, it leaves these uninitialised.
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


def epoch_groups(examples: Sequence[Example], one_text: bool) -> list[list[int]]:
    """Groups of rows. An epoch takes one row of each group, and the next epoch the next row."""
    groups: dict[object, list[int]] = {}
    for row, example in enumerate(examples):
        key = example.picture.digest if one_text else row
        groups.setdefault(key, []).append(row)
    return list(groups.values())


class Trainer:
    """The optimiser and the epochs of one task. The track supplies the batches and their loss."""

    def __init__(
        self,
        track: Track,
        expert: Expert,
        extra_losses: Callable[[Unprompted], Losses],
        examples: Sequence[Example],
        features: Unprompted,
    ) -> None:
        """`features` have a row an example, and are empty unless the expert reads them."""
        self.track = track
        self.expert = expert
        self.extra_losses = extra_losses
        self.examples = examples
        self.features = features
        self.settings = track.settings
        self.runtime = track.backbone.runtime
        train = self.settings.train

        rng = random.Random(derived_seed(self.settings.seed, "texts"))
        groups = epoch_groups(examples, train.one_text)
        self._groups = [rng.sample(rows, len(rows)) for rows in groups]
        self.samples_per_epoch = len(groups)
        if train.drop_last and len(groups) >= self.settings.batch_size:
            self.samples_per_epoch -= len(groups) % self.settings.batch_size

        self.parameters = [p for p in expert.parameters() if p.requires_grad]
        track.backbone.prompted_towers(expert)  # Found out here, before the loader's threads ask.
        expert.train()
        for part in expert.modules():
            if isinstance(part, Expert) and not any(p.requires_grad for p in part.parameters()):
                part.eval()  # an earlier expert that this one holds
        self.optimizer = _optimizer(self.parameters, train)
        needs_loss_scaling = self.runtime.dtype == torch.float16
        self.scaler = torch.GradScaler(
            self.runtime.device.type, init_scale=2.0**10, enabled=needs_loss_scaling
        )
        self._micro_batch_size = train.micro_batch

    def state(self) -> dict[str, Any]:
        """All that is needed to carry on after an epoch."""
        return {
            name: getattr(self, name).state_dict() for name in ("expert", "optimizer", "scaler")
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            getattr(self, name).load_state_dict(saved)

    def batch(self, rows: Sequence[int], seed: int) -> Any:
        examples = [self.examples[row] for row in rows]
        features = {modality: table[list(rows)] for modality, table in self.features.items()}
        return self.runtime.pin(self.track.training_batch(examples, self.expert, seed, features))

    def run_epoch(self, epoch: int, advance: Callable[[float], None]) -> dict[str, float]:
        """One pass over the examples. Returns the mean of each loss."""
        seed = derived_seed(self.settings.seed, self.examples[0].task, epoch)
        torch.manual_seed(seed)
        shuffled = random.Random(seed).sample(self._groups, self.samples_per_epoch)
        rows = [group[epoch % len(group)] for group in shuffled]
        batches = chunks(rows, self.settings.batch_size)

        def prepare(step: int) -> Any:
            return self.batch(batches[step], derived_seed(seed, step))

        totals: Losses = {}
        loaded = prefetched(prepare, range(len(batches)), self.runtime.workers)
        self.track.backbone.model.train(self.settings.train.noise)
        try:
            for step, batch in enumerate(loaded):
                rate = learning_rate(self.settings, epoch, step, len(batches))
                losses = self._step(self.runtime.upload(batch), rate)
                for name, loss in losses.items():
                    totals[name] = totals.get(name, 0) + loss
                advance(len(batches[step]))
        finally:
            self.track.backbone.model.eval()
        # Checked once an epoch, since a check at every step would make the host wait for the GPU.
        require_finite(torch.stack(list(totals.values())), "The training loss")
        weights = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        require_finite(weights, "A trained weight")
        return {name: total.item() / len(batches) for name, total in totals.items()}

    def _step(self, batch: Any, rate: float) -> Losses:
        train = self.settings.train
        losses = self._gradients_within_memory(batch)
        if train.clip_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.parameters, train.clip_norm, foreach=True)
        self.optimizer.param_groups[0]["lr"] = rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return losses

    def _gradients_within_memory(self, batch: Any) -> Losses:
        """Halve the micro-batch until it fits. The gradient stays that of the whole batch."""
        batch_size = self.settings.batch_size
        while True:
            try:
                return self.gradients(batch)
            except torch.OutOfMemoryError as error:
                half = min(self._micro_batch_size or batch_size, batch_size) // 2
                if not half:
                    raise BenchmarkError("One sample does not fit in the GPU's memory.") from error
                self._micro_batch_size = half
            progress.note(f"Short of GPU memory: holding {half} samples at a time.")

    def gradients(self, batch: Any) -> Losses:
        """Leave the batch's gradient on the expert, and return its weighted losses."""
        self.optimizer.zero_grad()
        recorded: Losses = {}

        def backward(losses: Losses, weight: float = self.settings.train.loss_weight) -> None:
            losses = self.runtime.upload(losses)
            total: Tensor = weight * torch.stack(list(losses.values())).sum()
            if total.requires_grad:  # An extra loss may be constant, as on the first task.
                torch.autograd.backward(self.scaler.scale(total))
            for name, loss in losses.items():
                recorded[name] = recorded.get(name, 0) + weight * loss.detach()

        self.track.accumulate(batch, self.expert, self._micro_batch_size, backward)
        if all(parameter.grad is None for parameter in self.parameters):
            raise BenchmarkError(
                "The track's loss does not depend on the expert's parameters. "
                "Is what the expert hands the towers detached from them?"
            )
        extra = self.extra_losses(batch.features)
        if extra:
            backward(extra, weight=1.0)
        return recorded
