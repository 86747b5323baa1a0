"""The memory that training may fill with what later epochs need again: `--keep_gb`."""

import threading

from benchmark.backbones.base import Backbone

_CPU_GIGABYTES = 2
_GPU_GIGABYTES = 8


class KeepBudget:
    """One task's. Its kept images and kept activations share it."""

    def __init__(self, backbone: Backbone) -> None:
        settings = backbone.settings
        automatic = _GPU_GIGABYTES if backbone.runtime.on_gpu else _CPU_GIGABYTES
        gigabytes = automatic if settings.keep_gb is None else settings.keep_gb
        self.bytes_left = gigabytes * 1e9 if settings.epochs > 1 else 0
        self._lock = threading.Lock()

    def take(self, size: int) -> bool:
        """Set this many bytes aside, if they fit. Several threads may ask."""
        with self._lock:
            fits = size <= self.bytes_left
            if fits:
                self.bytes_left -= size
        return fits
