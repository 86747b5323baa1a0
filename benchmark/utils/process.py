"""This process: its settings and its share of the machine."""

import ctypes
import os
import platform

# Options of glibc's `mallopt`, from <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def configure() -> None:
    """For the command line only: a program that imports us keeps its own settings."""
    # transformers warns about token ids in the official SigLIP configuration.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is mapped afresh and paid for in page faults.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def usable_cpus() -> int:
    """Those that this process may run on. A cluster job gets only some of its node's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
