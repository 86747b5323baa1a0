"""The gradient of one batch: the track's loss, and all that the method adds to it."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmark.compute.cuda_graphs import StepGraphs
from benchmark.config.classes import is_built_in
from benchmark.errors import BenchmarkError
from benchmark.method import Expert, Losses, Method, Step
from benchmark.settings import Settings
from benchmark.tracks.base import Track
from benchmark.utils import progress

StepLosses = Callable[[str, Step], Losses]  # `Method.output_losses` or `Method.reference_losses`


def pays_for_outputs(method: Method) -> bool:
    return method.defines("output_losses") or method.defines("reference_losses")


def _wants_graphs(settings: Settings) -> bool:
    """Outside code has to ask. It may read changing state that `_plain_state` does not see."""
    if settings.cuda_graphs is not None:
        return settings.cuda_graphs
    return is_built_in("method", settings.method) and is_built_in("backbone", settings.backbone)


def _plain_state(expert: Expert) -> Hashable:
    """All that a recorded step would not notice a change of: attributes, and where tensors lie."""
    attributes = [value for part in expert.modules() for value in vars(part).values()]
    numbers = [value for value in attributes if isinstance(value, int | float | str | range)]
    tensors = [value for value in attributes if isinstance(value, Tensor)]
    tensors += [*expert.parameters(), *expert.buffers()]
    return tuple(numbers), tuple((tensor.data_ptr(), tensor.requires_grad) for tensor in tensors)


class MicroBatchSize:
    """How many samples are held at once. The gradient stays that of the whole batch."""

    def __init__(self, track: Track) -> None:
        self.size = track.settings.train.micro_batch
        self.batch_size = track.settings.batch_size

    def within_memory[Result](self, work: Callable[[], Result]) -> Result:
        """Halve the size until the work fits."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError as error:
                half = min(self.size or self.batch_size, self.batch_size) // 2
                if not half:
                    raise BenchmarkError("One sample does not fit in the GPU's memory.") from error
                self.size = half
            progress.note(f"Short of GPU memory: holding {half} samples at a time.")


class Gradients:
    def __init__(self, track: Track, method: Method, task: str, expert: Expert) -> None:
        self.track = track
        self.method = method
        self.task = task
        self.expert = expert
        self.runtime = track.backbone.runtime
        self.parameters = [p for p in expert.parameters() if p.requires_grad]
        self.micro_batch = MicroBatchSize(track)
        needs_loss_scaling = self.runtime.dtype == torch.float16
        self.scaler = torch.GradScaler(
            self.runtime.device.type, init_scale=2.0**10, enabled=needs_loss_scaling
        )
        self.graphs = StepGraphs(self.parameters)
        # A recording repeats a step's kernels, and none of the Python that chose them.
        can_be_recorded = expert.thread_safe and not pays_for_outputs(method)
        if not (self.runtime.on_cuda and _wants_graphs(track.settings) and can_be_recorded):
            self.graphs.give_up()

    def compute(self, batch: Any, reference_batch: Any = None) -> Losses:
        """Leave the gradient on the expert, scaled by `scaler`, and return the weighted losses."""
        # An epoch's short last batch is not worth compiling for.
        with self.track.backbone.compiled.used(len(batch.texts) == self.track.settings.batch_size):
            return self.micro_batch.within_memory(partial(self._compute, batch, reference_batch))

    def _compute(self, batch: Any, reference_batch: Any) -> Losses:
        if self.micro_batch.size:
            self.graphs.give_up()  # Memory is short, and a recording holds some of its own.
        through_the_model = partial(self._through_the_model, reference_batch=reference_batch)
        losses = self.graphs.run(through_the_model, batch, partial(_plain_state, self.expert))
        if all(parameter.grad is None for parameter in self.parameters):
            raise BenchmarkError(
                "The track's loss does not depend on the expert's parameters. "
                "Is what the expert hands the towers detached from them?"
            )
        _add(losses, self._backward(self.method.extra_losses(self.task, batch.features)))
        return losses

    def _through_the_model(self, batch: Any, reference_batch: Any) -> Losses:
        self.expert.zero_grad()
        on_outputs = self._hooks("output_losses")
        on_reference = self._hooks("reference_losses")
        weight = self.track.settings.train.loss_weight
        if reference_batch is None:
            return self._accumulate(batch, weight, on_outputs + on_reference)
        losses = self._accumulate(batch, weight, on_outputs)
        _add(losses, self._accumulate(reference_batch, 0, on_reference))
        return losses

    def of_tracks_loss(self, batch: Any) -> None:
        """Without the method's losses, and without `train.loss_weight`."""

        def compute() -> None:
            self.expert.zero_grad()
            self._accumulate(batch, 1, [])

        self.micro_batch.within_memory(compute)

    def _hooks(self, name: str) -> list[StepLosses]:
        return [getattr(self.method, name)] if self.method.defines(name) else []

    def _accumulate(self, batch: Any, weight: float, hooks: Sequence[StepLosses]) -> Losses:
        """`weight` is the factor on the track's own losses."""
        recorded: Losses = {}

        def backward(losses: Losses, step: Callable[[], Step], share: float) -> None:
            terms = {name: weight * loss for name, loss in losses.items()} if weight else {}
            for hook in hooks:
                _add(terms, {name: share * loss for name, loss in hook(self.task, step()).items()})
            _add(recorded, self._backward(terms))

        self.track.accumulate(batch, self.expert, self.micro_batch.size, backward)
        return recorded

    def _backward(self, terms: Losses) -> Losses:
        """Returns the terms without their graph."""
        terms = self.runtime.upload(terms)
        if any(term.requires_grad for term in terms.values()):  # One may be constant at first.
            total = torch.stack(list(terms.values())).sum()
            torch.autograd.backward(self.scaler.scale(total))
        return {name: term.detach() for name, term in terms.items()}


def _add(totals: Losses, losses: Losses) -> None:
    for name, loss in losses.items():
        totals[name] = totals[name] + loss if name in totals else loss
