"""A LangGraph store that checks its writes and reads."""

import copy
from collections.abc import Iterable
from typing import Any, override

from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, Result, SearchOp

from ..boundaries.tool_call import make_precheck_verdict
from ..context import AicebergContext
from ..core.concurrency import call_sync_or_async, run_sync
from ..core.text_edits import find_edit_markers
from ..hooks.hook import Hook, OnFlag
from ..messages.text import extract_text
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ContentItem, select_unchecked
from ..runtime.graph_turn import GraphTurn
from ..runtime.pipeline import run_checks
from ..runtime.routing import make_requests
from ..runtime.subscriptions import Boundary
from .memory import build_memory_hook, create_memory_run, raise_if_refused


def guard_store(store: BaseStore, ctx: AicebergContext, *, on_flag: OnFlag = "block") -> BaseStore:
    """Return a store that checks what is written and read, as `agt_mem` events.

    A blocked write, or a failed check, raises `StoreWithheld`. A read omits blocked items, and
    never deletes them.

    Args:
        on_flag: `"block"` blocks flagged content, and `"observe"` only records it.

    Raises:
        ConfigError: An argument is invalid.
    """
    return _GuardedStore(store, build_memory_hook("guard_store", ctx, on_flag))


class _GuardedStore(BaseStore):
    """The wrapper that `guard_store` returns."""

    def __init__(self, store: BaseStore, hook: Hook) -> None:
        self._store, self._hook = store, hook
        self.supports_ttl, self.ttl_config = store.supports_ttl, store.ttl_config

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._store, name)

    @override
    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return run_sync(self.abatch(ops))

    @override
    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        run = create_memory_run(self._hook, await GraphTurn.get_current(self._hook.ctx.state, ()))
        ops = await self._check_writes(run, list(ops))
        return await _check_reads(run, ops, await self._run_unguarded(ops))

    async def _run_unguarded(self, ops: list[Op]) -> list[Any]:
        return await call_sync_or_async(self._store.batch, self._store.abatch, ops)

    async def _check_writes(self, run: AgentRun, ops: list[Any]) -> list[Op]:
        requests = make_requests(run, Boundary.MEMORY)
        items = {
            index: ContentItem([op.key, op.value], "memory", requests, on_edit="redact_only")
            for index, op in enumerate(ops)
            if isinstance(op, PutOp) and op.value is not None
        }
        for index, item in items.items():
            if await self._overwrites_original(ops[index], item):
                item.precheck_verdict = make_precheck_verdict("placeholder.redacted", item)
        await run_checks(run, list(items.values()))
        raise_if_refused(run, items.values(), "The write was withheld{}, and nothing was stored.")
        for index, item in items.items():
            ops[index] = ops[index]._replace(value=item.value[1])
        return ops

    async def _overwrites_original(self, put: PutOp, item: ContentItem) -> bool:
        """Return whether `put` writes a redacted read back over the stored value."""
        if not (markers := find_edit_markers(item.text)):
            return False
        (stored,) = await self._run_unguarded([GetOp(put.namespace, put.key, refresh_ttl=False)])
        return bool(stored) and len(find_edit_markers(extract_text(stored.value))) < len(markers)


async def _check_reads(run: AgentRun, ops: list[Op], results: list[Any]) -> list[Result]:
    found: dict[int, list[Item]] = {
        index: result if isinstance(result, list) else [result]
        for index, (op, result) in enumerate(zip(ops, results, strict=True))
        if isinstance(op, GetOp | SearchOp) and result
    }
    requests = make_requests(run, Boundary.MEMORY, is_new=False)
    items = {
        id(stored): ContentItem([stored.key, stored.value], "memory", requests)
        for stored_items in found.values()
        for stored in stored_items
    }
    await run_checks(run, list(items.values()))
    # If an unchecked item were omitted, the caller might overwrite it.
    raise_if_refused(run, select_unchecked(items.values()), "The read was withheld{}.")
    for index, stored_items in found.items():
        passed = [_apply_edits(s, items[id(s)]) for s in stored_items if not items[id(s)].refusal]
        results[index] = passed if isinstance(ops[index], SearchOp) else next(iter(passed), None)
    return results


def _apply_edits(stored: Item, item: ContentItem) -> Item:
    if item.is_edited:
        stored = copy.copy(stored)
        stored.value = item.value[1]
    return stored
