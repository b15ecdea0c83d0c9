"""Thread pools for work on the host. NumPy, compression and file access release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

_MAX_THREAD_COUNT = 8


def get_thread_count() -> int:
    """Returns the default size of a pool."""
    return min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)


@contextmanager
def run_in_background[T](
    function: Callable[[T], object], items: Iterable[T], thread_count: int
) -> Generator[None]:
    """Calls `function` on each item while the block runs, and awaits all calls at its end.

    After an error, queued calls are cancelled.
    """
    executor = ThreadPoolExecutor(thread_count)
    try:
        results = executor.map(function, items)
        yield
        list(results)
    finally:
        executor.shutdown(cancel_futures=True)


def map_in_threads[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    thread_count: int | None = None,
    on_exit: Callable[[], None] | None = None,
) -> Generator[R]:
    """Yields `function(item)` in order, with at most `thread_count + 1` results pending.

    When an error is raised or the generator is closed, queued calls are cancelled, `on_exit` is
    called, and the running calls are awaited.
    """
    thread_count = thread_count or get_thread_count()
    executor = ThreadPoolExecutor(thread_count)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        if on_exit is not None:
            on_exit()
        executor.shutdown()
