import errno
import fcntl

import torch

from tests.support.commands import run

PRELOADED = [
    "benchmark.backbones.owlvit",
    "benchmark.backbones.siglip",
    "benchmark.engine.launch",
    "sklearn.cluster",
    "torch._dynamo",
    "transformers.models.clip.tokenization_clip",
    "transformers.models.siglip.tokenization_siglip",
    __name__,
]


def _no_flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


def run_in_child(flags, out, has_flock):
    torch.set_num_threads(1)  # Several children may run at once.
    if not has_flock:
        fcntl.flock = _no_flock
    run(flags, out)
