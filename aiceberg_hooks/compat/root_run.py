"""Storage that all steps of one chain share.

A step knows only its parent's run id, so a callback handler tracks the root of each run. It is
attached to every run in the process once `track_root_runs` has been called.
"""

import functools
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from ..core.cache import Cache
from .run_config import get_config

_MAX_ACTIVE_RUNS = 100_000
_storage_by_run: Cache[dict[Any, Any]] = Cache(_MAX_ACTIVE_RUNS)


class _RootRunTracker(BaseCallbackHandler):
    """Gives each run the storage of its parent, until the run ends."""

    run_inline = ignore_llm = ignore_chat_model = ignore_custom_event = True

    def _start_run(self, *_: Any, run_id: UUID, parent_run_id: Any = None, **__: Any) -> None:
        storage = _storage_by_run.get(parent_run_id)
        _storage_by_run.put(run_id, {} if storage is None else storage)

    def _end_run(self, *_: Any, run_id: UUID, **__: Any) -> None:
        _storage_by_run.discard(run_id)

    on_chain_start = on_tool_start = on_retriever_start = _start_run
    on_chain_end = on_tool_end = on_retriever_end = _end_run
    on_chain_error = on_tool_error = on_retriever_error = _end_run


@functools.cache
def track_root_runs() -> None:
    register_configure_hook(ContextVar("aiceberg_root_run", default=_RootRunTracker()), True)  # noqa: B039


def get_root_run_storage() -> dict[Any, Any]:
    """Return the dictionary of the outermost running chain, or a new one outside any chain."""
    storage = _storage_by_run.get(getattr(get_config().get("callbacks"), "parent_run_id", None))
    return {} if storage is None else storage
