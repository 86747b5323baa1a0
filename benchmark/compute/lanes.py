"""Two passes at once on a CPU, each with half of PyTorch's threads.

A small batch keeps several threads poorly busy: they wait for each other after every operation.
Two batches side by side do not.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from benchmark.utils.prefetch import map_ahead

LANES = 2
# The threads are kept, since each one builds up its own memory pool and kernel cache.
_pool = ThreadPoolExecutor(LANES, "lane")


def lanes_available() -> bool:
    """With an odd number of threads, one would stand idle."""
    return torch.get_num_threads() % LANES == 0


def map_in_lanes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map`, in order. The function must change nothing that another call of it reads."""
    threads = torch.get_num_threads()
    # Both the gradient mode and OpenMP's number of threads belong to a thread.
    grad_mode = partial(torch.set_grad_enabled, torch.is_grad_enabled())

    def in_lane(item: Item) -> Result:
        if torch.get_num_threads() != threads // LANES:
            torch.set_num_threads(threads // LANES)
        with grad_mode():
            return function(item)

    try:
        yield from map_ahead(_pool, in_lane, items, LANES)
    finally:
        torch.set_num_threads(threads)  # It is also the number that any new thread starts with.
