"""Blocks of data, or batches of starts, side by side and each on one core.

A product with a thin matrix is too light for BLAS to share out well. One block for each thread
does better, and spreads the work between the products too.
"""

import collections
import contextlib
import contextvars
import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from jaxcpd import defaults
from jaxcpd.linalg.devices import with_settings

T = TypeVar("T")
U = TypeVar("U")

_owner = threading.Lock()
_pool = contextvars.ContextVar[tuple[ThreadPoolExecutor, int] | None]("threads", default=None)


@contextlib.contextmanager
def worker_threads(entries: float = math.inf) -> Iterator[None]:
    """Keep BLAS to one thread, and let `parallel_map` have as many as it had.

    Idle BLAS threads spin for a while after each call, and take cores from ours and from XLA's. So
    this should also cover the small products between passes. One caller has the threads at a time.
    Work on few `entries` is not worth the switch.
    """
    _reuse_memory()
    if entries <= 2 * defaults.LEAST_BLOCK or not _owner.acquire(blocking=False):
        yield
        return
    count = min(defaults.THREADS, min((own["num_threads"] for own in _blas().info()), default=1))
    # The limit is for each thread in some libraries, such as MKL, and for the process in others.
    pool = ThreadPoolExecutor(count, initializer=functools.partial(_blas().limit, limits=1))
    token = _pool.set((pool, count) if count > 1 else None)
    try:
        with _blas().limit(limits=1):
            try:
                yield
            finally:
                pool.shutdown(cancel_futures=True)
    finally:
        _pool.reset(token)
        _owner.release()


def parallel_map(work: Callable[[T], U], items: Iterable[T], most: float = math.inf) -> Iterator[U]:
    """`map` on the worker threads. It keeps the order, and has up to `most` items in hand."""
    if (ours := _pool.get()) is None or most == 1:
        yield from map(work, items)
        return
    (pool, count), running = ours, collections.deque[Future[U]]()
    work = with_settings(work)
    for item in items:
        running.append(pool.submit(contextvars.copy_context().run, _alone, work, item))
        if len(running) == min(2 * count, most):
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _alone(work: Callable[[T], U], item: T) -> U:
    """A thread of the pool must not wait for the pool."""
    _pool.set(None)
    return work(item)


@functools.cache
def _reuse_memory() -> None:
    """Once glibc has freed an array this large, it reuses the memory of smaller ones.

    Otherwise it hands that back after each block or sweep, and page faults take a third of the
    time.
    """
    np.empty(2**21)


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
