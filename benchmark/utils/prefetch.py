"""Prepare batches in threads, ahead of the device that consumes them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor


def prefetched[Item, Batch](
    prepare: Callable[[Item], Batch], items: Iterable[Item], workers: int
) -> Iterator[Batch]:
    """`map` in new threads, in order, with a bounded number of results waiting."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield from map_ahead(pool, prepare, items, workers)
    finally:
        pool.shutdown(cancel_futures=True)


def map_ahead[Item, Batch](
    pool: Executor, function: Callable[[Item], Batch], items: Iterable[Item], ahead: int
) -> Iterator[Batch]:
    """Unlike `pool.map`, this takes an item only when it is at most `ahead` of the consumer."""
    waiting: deque[Future[Batch]] = deque()
    for item in items:
        waiting.append(pool.submit(function, item))
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def chunks[Item](items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    """Consecutive slices of `size` items. The last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]
