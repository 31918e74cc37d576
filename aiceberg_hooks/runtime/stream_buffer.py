"""Buffering of streams, so that clients receive only text that has been checked."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, override

from langchain_core.callbacks import (
    AsyncCallbackManager,
    BaseCallbackHandler,
    BaseCallbackManager,
    CallbackManager,
)
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig

from ..compat.patches import make_last_chunk
from ..compat.run_config import get_config, use_config
from ..compat.streaming import StreamingMixin, exclude_from_stream, is_stream_handler
from ..core.concurrency import get_async_loop, resolve
from .agent_run import AgentRun
from .content_item import ToolCall


class StreamHandler(BaseCallbackHandler):
    """The base of our own callback handlers, which buffering does not detach."""

    run_inline = True


class _ProgressHandler(StreamingMixin, StreamHandler):
    """Keeps progress visible while the stream handlers are detached.

    Models still stream their tokens, which resets a node's idle timeout, and custom events are
    forwarded to the detached `handlers`.
    """

    run_inline = False

    def __init__(self, handlers: Sequence[BaseCallbackHandler]) -> None:
        self._handlers = handlers

    @override
    async def on_custom_event(self, *args: Any, **kwargs: Any) -> None:
        for handler in self._handlers:
            await resolve(handler.on_custom_event(*args, **kwargs))


class StreamBuffer:
    """Controls the callback handlers that feed the current step's streaming clients.

    It is falsy if there are none, as inside `detach_handlers`, so buffers can nest.
    """

    def __init__(self, run: AgentRun) -> None:
        self._run = run
        callbacks = get_config().get("callbacks")
        self._manager = callbacks if isinstance(callbacks, BaseCallbackManager) else None
        is_active = self._manager and not run.scheduler.is_monitor_mode
        self._handlers = [
            handler
            for handler in (self._manager.inheritable_handlers if self._manager else ())
            if is_active and is_stream_handler(handler) and not isinstance(handler, StreamHandler)
        ]

    def __bool__(self) -> bool:
        return bool(self._handlers)

    @contextmanager
    def detach_handlers(
        self, *own_handlers: StreamHandler, tool_config: RunnableConfig | None = None
    ) -> Iterator[None]:
        """Replace the stream handlers with `own_handlers` in the block. Other callbacks stay.

        Args:
            tool_config: Changed in place, because a tool runs with this very dictionary.
        """
        if not (self._manager and self._handlers):
            yield
            return
        filtered = self._manager.copy()
        for handler in self._handlers:
            filtered.remove_handler(handler)
        for handler in (*own_handlers, _ProgressHandler(self._handlers)):
            filtered.add_handler(handler)
        tool_config = {} if tool_config is None else tool_config
        original, tool_config["callbacks"] = tool_config.get("callbacks"), filtered
        try:
            with use_config({**get_config(), "callbacks": filtered}):
                yield
        finally:
            tool_config["callbacks"] = original

    async def emit_tool_start(self, call: ToolCall, tool: Any) -> Any:
        """Emit the start of `call`. Returns the run manager to end it with, or None."""
        if not self:
            return None
        tags, metadata = getattr(tool, "tags", None), getattr(tool, "metadata", None)
        emit = partial(
            self._make_callback_manager(tags, metadata).on_tool_start,
            {"name": call["name"]},
            str(call["args"]),
            inputs=call["args"],
            tool_call_id=call["id"],
        )
        # In a copied context, or the tool would inherit a writer for unchecked output deltas.
        return await asyncio.create_task(emit()) if get_async_loop() else copy_context().run(emit)

    async def emit_reply_start(self, model_info: Mapping[str, Any]) -> Any:
        """Emit a model's start, given the arguments of its `on_chat_model_start`.

        Returns:
            The run manager for the reply's chunks.
        """
        # Clients commonly show only the messages of the model's node.
        metadata = {**(model_info.get("metadata") or {}), "langgraph_node": "model"}
        manager = self._make_callback_manager(model_info.get("tags"), metadata)
        serialized = model_info.get("serialized") or {"name": "aiceberg"}
        started = manager.on_chat_model_start(serialized, [[]], name=model_info.get("name"))
        return (await resolve(started))[0]

    async def emit_reply_end(self, run_manager: Any, reply: AIMessage, content: Any) -> None:
        """Emit the last chunk of `reply`, with the `content` that has not been emitted yet."""
        self._run.streamed_reply_ids.add(reply.id)
        await emit_chunk(run_manager, make_last_chunk(reply, content))
        result = LLMResult(generations=[[ChatGeneration(message=reply)]])
        await resolve(run_manager.on_llm_end(result))

    async def emit_message(
        self, reply: AIMessage, model_info: Mapping[str, Any] | None = None
    ) -> None:
        """Emit `reply` as one chunk, unless it has been emitted."""
        if self and reply.id not in self._run.streamed_reply_ids:
            run_manager = await self.emit_reply_start(model_info or {})
            await self.emit_reply_end(run_manager, reply, reply.content)

    def exclude_message(self, message_id: str | None) -> None:
        """Keep a message that enters state out of the token stream."""
        for handler in self._handlers:
            exclude_from_stream(handler, message_id)

    def _make_callback_manager(
        self, tags: Sequence[str] | None, metadata: Mapping[str, Any] | None
    ) -> Any:
        """Return a callback manager that reaches only the stream handlers."""
        assert self._manager is not None
        return (AsyncCallbackManager if get_async_loop() else CallbackManager)(
            handlers=self._handlers,
            parent_run_id=self._manager.parent_run_id,
            tags=list(dict.fromkeys([*self._manager.inheritable_tags, *(tags or ())])),
            metadata={**self._manager.inheritable_metadata, **(metadata or {})},
        )


async def emit_chunk(run_manager: Any, chunk: AIMessageChunk) -> None:
    generation = ChatGenerationChunk(message=chunk)
    await resolve(run_manager.on_llm_new_token(chunk.text, chunk=generation))
