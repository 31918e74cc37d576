"""`run_sync`, which lets one `async def` serve sync and async runs."""

import asyncio
import threading

import pytest

from aiceberg_hooks.core.concurrency import call_sync_or_async, run_in_thread, run_sync


async def get_mode():
    return await call_sync_or_async(lambda: "sync", lambda: asyncio.sleep(0, "async"))


def test_the_mode_follows_the_innermost_caller():
    async def call_sync_from_task():
        return await get_mode(), run_sync(get_mode()), await get_mode()

    async def call_async_from_sync():
        return asyncio.run(get_mode())

    assert asyncio.run(call_sync_from_task()) == ("async", "sync", "async")
    assert run_sync(call_async_from_sync()) == "async"


def test_blocking_work_leaves_the_thread_only_in_an_async_run():
    assert run_sync(run_in_thread(threading.get_ident)) == threading.get_ident()
    assert asyncio.run(run_in_thread(threading.get_ident)) != threading.get_ident()


def test_suspending_in_a_sync_run_raises():
    with pytest.raises(RuntimeError, match="suspended in a sync run"):
        run_sync(asyncio.sleep(0))
