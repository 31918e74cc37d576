"""One implementation for sync and async runs.

Logic that waits is written once, as `async def`. An async run awaits it. A sync run passes it to
`run_sync`, where the functions below block the thread instead of suspending, so no event loop is
needed and LangChain's sync handlers run in the caller's thread.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

MAX_INLINE_CHARS = 2000
"""Processing this much text takes a few milliseconds at worst, so it may stay on the event loop."""

_blocked_task: ContextVar[asyncio.Task[Any] | None] = ContextVar("aiceberg_sync", default=None)
"""The task, if any, that is inside `run_sync` and therefore cannot suspend."""


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion in this thread.

    Raises:
        RuntimeError: It awaited something other than this module's functions and suspended.
    """
    token = _blocked_task.set(get_current_task())
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    finally:
        _blocked_task.reset(token)
    coroutine.close()
    raise RuntimeError("a coroutine suspended in a sync run")


def get_current_task() -> asyncio.Task[Any] | None:
    """Return the running asyncio task, or None if this thread has no event loop."""
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def get_async_loop() -> asyncio.AbstractEventLoop | None:
    """Return the event loop of an async run, or None in a sync run."""
    task = get_current_task()
    return None if task is None or task is _blocked_task.get() else task.get_loop()


async def resolve[T](result: Awaitable[T] | T) -> T:
    """Return the result of a LangChain handler, which is awaitable only in an async run."""
    return await result if inspect.isawaitable(result) else result


async def call_sync_or_async[T](
    sync_function: Callable[..., T],
    async_function: Callable[..., Awaitable[T]],
    /,
    *args: Any,
    **kwargs: Any,
) -> T:
    """Call whichever of the two functions matches the kind of run."""
    if get_async_loop():
        return await async_function(*args, **kwargs)
    return sync_function(*args, **kwargs)


async def run_in_thread[T](function: Callable[..., T], *args: Any) -> T:
    """Call a blocking `function`, in a worker thread if the run is async."""
    return await asyncio.to_thread(function, *args) if get_async_loop() else function(*args)


async def offload_if_large[T](char_count: int, function: Callable[..., T], *args: Any) -> T:
    """Call `function`, off the event loop if `char_count` exceeds `MAX_INLINE_CHARS`."""
    if char_count <= MAX_INLINE_CHARS:
        return function(*args)
    return await run_in_thread(function, *args)


async def run_shielded[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine`, which runs to completion even if the caller is cancelled."""
    return await (asyncio.shield(coroutine) if get_async_loop() else coroutine)


async def wait_for_futures(futures: Sequence[Future[Any]], timeout: float | None) -> None:
    """Wait until all `futures` are done or `timeout` expires. Cancellation leaves them running."""
    if (loop := get_async_loop()) is None:
        wait(futures, timeout)
        return
    all_done, remaining = asyncio.Event(), list(range(len(futures)))

    def count_down(_: Future[Any]) -> None:
        if remaining.pop() == 0:
            with suppress(RuntimeError):  # the run was cancelled and its loop is closed
                loop.call_soon_threadsafe(all_done.set)

    for future in futures:
        future.add_done_callback(count_down)
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await all_done.wait()
