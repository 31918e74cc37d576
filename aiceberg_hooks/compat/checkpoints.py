"""What a thread's checkpoints reveal about a run that did not finish."""

from typing import Any

from ..core.concurrency import call_sync_or_async
from .run_config import get_checkpointer, get_configurable, get_graph_namespace

_MAX_CHECKPOINTS = 12  # covers the new input, other middleware's nodes and the paused step


async def was_paused_before_tools() -> bool:
    """Return whether the previous run paused before its tools started.

    State alone cannot distinguish a call that awaited approval from one cancelled while running.
    """
    saver, thread_id = get_checkpointer(), get_configurable()["thread_id"]
    config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": get_graph_namespace()}}

    def list_checkpoints() -> list[Any]:
        return list(saver.list(config, limit=_MAX_CHECKPOINTS))

    async def alist_checkpoints() -> list[Any]:
        return [saved async for saved in saver.alist(config, limit=_MAX_CHECKPOINTS)]

    for saved in await call_sync_or_async(list_checkpoints, alist_checkpoints):
        channels = {write[1] for write in saved.pending_writes or ()}
        if saved.checkpoint["channel_values"].get("__pregel_tasks") or "__resume__" in channels:
            return False
        if "__interrupt__" in channels:
            return True
    return False
