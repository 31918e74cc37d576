"""Calls to the user's rules, detectors and engines, which may be sync or async.

They do not inherit the run's callbacks. Otherwise a model that one of them calls would stream the
unchecked text to the user.
"""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from contextvars import Context
from functools import cache
from typing import Any

from ..compat.run_config import copy_context_without_config
from ..core.concurrency import get_async_loop, resolve, run_in_thread

_LOOP_POLL_SECONDS = 0.1


async def call_from_run(function: Callable[[Any], Any], argument: Any) -> Any:
    """Return `function(argument)`, awaited if necessary, without blocking the run's event loop."""
    context = copy_context_without_config()
    if inspect.iscoroutinefunction(function):
        result = function(argument)
    else:
        result = await run_in_thread(context.run, function, argument)
    if not inspect.isawaitable(result):
        return result
    if get_async_loop():
        return await asyncio.create_task(resolve(result), context=context)
    return _block_on(result, context)


def call_from_worker(
    function: Callable[[Any], Any], argument: Any, loop: asyncio.AbstractEventLoop | None
) -> Any:
    """Return `function(argument)`, blocking the calling worker thread.

    An async function runs on the run's `loop` while that is open, otherwise on a background loop.
    """
    context = copy_context_without_config()
    result = context.run(function, argument)
    if not inspect.isawaitable(result):
        return result
    if loop is None or not loop.is_running():
        return _block_on(result, context)
    try:
        return _block_on(result, context, loop)
    except Exception as error:
        if not (isinstance(error, CancelledError) or loop.is_closed()):
            raise
    # `asyncio.run` can close its loop while the run's last check is pending.
    return call_from_worker(function, argument, None)


def _block_on(
    awaitable: Awaitable[Any], context: Context, loop: asyncio.AbstractEventLoop | None = None
) -> Any:
    loop = loop or _get_background_loop(os.getpid())
    future = context.run(asyncio.run_coroutine_threadsafe, resolve(awaitable), loop)
    is_done = threading.Event()
    future.add_done_callback(lambda _: is_done.set())
    while not is_done.wait(_LOOP_POLL_SECONDS):
        if loop.is_closed():
            raise RuntimeError("the run's event loop was closed")
    return future.result()


@cache
def _get_background_loop(pid: int) -> asyncio.AbstractEventLoop:
    """Return one loop for each process, because async clients stay bound to their first loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="aiceberg-loop", daemon=True).start()
    return loop
