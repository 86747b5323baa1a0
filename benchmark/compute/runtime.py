"""The device and precision that a run computes with."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from benchmark.compute import cpu_kernels
from benchmark.errors import BenchmarkError, DivergenceError
from benchmark.utils.process import usable_cpus

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Runtime:
    """The frozen layers run in `dtype`. Prompts, losses and scores stay in float32."""

    def __init__(self, device: str, precision: str, workers: int | None = None) -> None:
        self.device = _find_device(device)
        self.on_gpu = self.device.type != "cpu"
        self.on_cuda = self.device.type == "cuda"
        if self.on_cuda:
            torch.cuda.set_device(self.device)
        self.precision = self._fastest_precision() if precision == "auto" else precision
        self.dtype = DTYPES[self.precision]
        self.workers = workers or (min(12, usable_cpus()) if self.on_gpu else 1)
        self._constant_weights: set[int] = set()
        self._kernels: AbstractContextManager[object] = nullcontext()
        if self.on_cuda:
            torch.backends.cudnn.allow_tf32 = self.dtype != torch.float32
        elif not self.on_gpu and cpu_kernels.available(self.dtype):
            self._kernels = cpu_kernels.FastKernels(self._constant_weights, self.dtype)

    def _fastest_precision(self) -> str:
        if self.on_cuda:
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        return "bf16" if not self.on_gpu and cpu_kernels.available(torch.bfloat16) else "fp32"

    def describe(self) -> str:
        """The hardware, as far as it can change a result's last bits."""
        if self.on_cuda:
            return torch.cuda.get_device_name(self.device)
        if self.on_gpu:
            return torch.backends.mps.get_name()
        return f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads"

    def cast(self, *modules: nn.Module) -> None:
        """Store the matrices of frozen layers in `dtype`, so that no call has to cast them."""
        for module in modules:
            for part in module.modules():
                parameters = dict(part.named_parameters(recurse=False))
                if isinstance(part, nn.Linear | nn.Conv2d) or "in_proj_weight" in parameters:
                    for parameter in parameters.values():
                        parameter.data = parameter.data.to(self.dtype)

    def mark_constant(self, weights: Iterable[Tensor]) -> None:
        """Allow the kernels to keep these in a faster layout."""
        self._constant_weights.update(map(id, weights))

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """The context in which frozen layers run."""
        enabled = self.dtype != torch.float32
        dtype = self.dtype if enabled else None
        with torch.autocast(self.device.type, dtype, enabled, cache_enabled=False), self._kernels:
            yield

    def pin[Nested](self, batch: Nested) -> Nested:
        """Put a batch's tensors into memory from which a GPU can copy them without waiting."""
        pinned: Nested = tree_map_only(Tensor, Tensor.pin_memory, batch) if self.on_cuda else batch
        return pinned

    def upload[Nested](self, batch: Nested) -> Nested:
        """Move a batch's tensors to the device."""
        move = partial(Tensor.to, device=self.device, non_blocking=self.on_cuda)
        moved: Nested = tree_map_only(Tensor, move, batch)
        return moved

    def same_draws_again(self) -> AbstractContextManager[None]:
        """After this context, the random generators are as they were before it."""
        has_generator = torch.cuda.is_initialized() if self.on_cuda else self.on_gpu
        kind = self.device.type if has_generator else "cuda"
        forked: AbstractContextManager[None] = torch.random.fork_rng(
            [self.device] if has_generator else [], device_type=kind
        )
        return forked


def _find_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    # The driver counts the GPUs, even if it is too old for PyTorch to use them.
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if gpus and not torch.cuda.is_available():
        raise BenchmarkError(
            f"This machine has a GPU that PyTorch, built for CUDA {torch.version.cuda}, cannot "
            "use. Update the driver, or install a PyTorch for the CUDA version that `nvidia-smi` "
            "shows. To run on the CPU, give --device cpu."
        )
    if name == "auto":
        return torch.device(gpus[0] if gpus else "cpu")
    present = [*gpus, "mps"] if torch.backends.mps.is_available() else gpus
    indexed = "cuda:0" if name == "cuda" else name
    if indexed not in present:
        choices = ", ".join(["auto", "cpu", *present])
        raise BenchmarkError(f"This machine has no device {name!r}. Choose from: {choices}.")
    return torch.device(indexed)


def require_finite(values: Tensor, what: str) -> None:
    if not values.isfinite().all():
        raise DivergenceError(
            f"{what} is not finite, so the run stops here. "
            "Try a lower --train.rate or --precision fp32, and check the backbone's weights."
        )
