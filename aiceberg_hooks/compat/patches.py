"""Patches of `BaseChatModel`, `BaseDecisionModel` and `BaseTool`.

LangChain has no hook for a model that middleware calls itself, for a tool that another tool calls,
or for what middleware listed after our hooks changes. Where `get_interceptor()` returns None, a
patched method only calls the original.
"""

import functools
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, override

from langchain_core.decisions import BaseDecisionModel
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import BaseTool

from ..core.concurrency import run_sync

type Interceptor = Callable[..., Coroutine[Any, Any, Any]]
"""Takes the object, its original method, and the method's first and keyword arguments."""
type GetInterceptor = Callable[[], Interceptor | None]


@functools.cache
def patch_chat_model(get_interceptor: GetInterceptor) -> None:
    """Intercept `generate`, and make the streaming methods, which bypass it, call it."""
    _patch_method(BaseChatModel, "generate", "messages", get_interceptor)
    stream, astream = BaseChatModel.stream, BaseChatModel.astream
    stream_v3, astream_v3 = (
        BaseChatModel._chat_model_stream_v3,
        BaseChatModel._achat_model_stream_v3,
    )

    @functools.wraps(stream)
    def patched_stream(self: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        if get_interceptor():
            return iter([self.invoke(*args, **kwargs)])
        return stream(self, *args, **kwargs)

    async def yield_whole_reply(model: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        yield await model.ainvoke(*args, **kwargs)

    @functools.wraps(astream)
    def patched_astream(self: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return (yield_whole_reply if get_interceptor() else astream)(self, *args, **kwargs)

    @functools.wraps(stream_v3)
    def patched_stream_v3(self: Any, *args: Any, **kwargs: Any) -> Any:
        if get_interceptor():
            replay = _ReplayModel(messages=iter([self.invoke(*args, **kwargs)]))
            return stream_v3(replay, [], {"callbacks": []})
        return stream_v3(self, *args, **kwargs)

    @functools.wraps(astream_v3)
    async def patched_astream_v3(self: Any, *args: Any, **kwargs: Any) -> Any:
        if get_interceptor():
            replay = _ReplayModel(messages=iter([await self.ainvoke(*args, **kwargs)]))
            return await astream_v3(replay, [], {"callbacks": []})
        return await astream_v3(self, *args, **kwargs)

    for method in (patched_stream, patched_astream, patched_stream_v3, patched_astream_v3):
        setattr(BaseChatModel, method.__name__, method)


@functools.cache
def patch_decision_model(get_interceptor: GetInterceptor) -> None:
    _patch_method(BaseDecisionModel, "invoke", "input", get_interceptor)


@functools.cache
def patch_tool(get_interceptor: GetInterceptor) -> None:
    _patch_method(BaseTool, "run", "tool_input", get_interceptor)


def is_patched_tool(tool: BaseTool | None) -> bool:
    """Return whether every call of `tool` passes the patch. A subclass may override the methods."""
    methods = (getattr(type(tool), name, None) for name in ("invoke", "ainvoke", "run", "arun"))
    return all(m is None or m.__module__.startswith("langchain_core.") for m in methods)


def get_model_arguments(tool: BaseTool, tool_input: Any) -> dict[str, Any]:
    """Return `tool_input` as named arguments, without those that LangGraph injects."""
    if isinstance(tool_input, dict):
        return tool._filter_injected_args(tool_input)
    return {next(iter(tool.args), "input"): tool_input}


def make_last_chunk(reply: AIMessage, content: Any) -> AIMessageChunk:
    """Return the chunk that ends a stream of `reply`, with `content` and all of its tool calls."""
    calls: list[Any] = [
        {**call, "args": json.dumps(call["args"], default=str)} for call in reply.tool_calls
    ]
    chunk = AIMessageChunk(
        content=content,
        id=reply.id,
        name=reply.name,
        additional_kwargs=reply.additional_kwargs,
        response_metadata=reply.response_metadata,
        tool_call_chunks=[
            {"name": call["name"], "args": call["args"], "id": call["id"], "index": index}
            for index, call in enumerate([*calls, *reply.invalid_tool_calls])
        ],
        chunk_position="last",
    )
    chunk.usage_metadata = reply.usage_metadata  # not validated: a cache hit's is partial
    return chunk


class _ReplayModel(GenericFakeChatModel):
    """Streams a finished reply as one chunk."""

    @override
    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        reply: Any = next(self.messages)
        yield ChatGenerationChunk(message=make_last_chunk(reply, reply.content))


def _patch_method(cls: type, name: str, parameter: str, get_interceptor: GetInterceptor) -> None:
    """Patch the method `name` of `cls` and its async form, whose first parameter is `parameter`."""
    method, async_method = getattr(cls, name), getattr(cls, f"a{name}")

    def intercept(
        interceptor: Interceptor, original: Any, self: Any, args: Any, kwargs: Any
    ) -> Any:
        first, *rest = args or [kwargs.pop(parameter)]
        return interceptor(self, lambda arg, **kw: original(self, arg, *rest, **kw), first, kwargs)

    @functools.wraps(method)
    def patched(self: Any, *args: Any, **kwargs: Any) -> Any:
        if interceptor := get_interceptor():
            return run_sync(intercept(interceptor, method, self, args, kwargs))
        return method(self, *args, **kwargs)

    @functools.wraps(async_method)
    async def async_patched(self: Any, *args: Any, **kwargs: Any) -> Any:
        if interceptor := get_interceptor():
            return await intercept(interceptor, async_method, self, args, kwargs)
        return await async_method(self, *args, **kwargs)

    setattr(cls, name, patched)
    setattr(cls, f"a{name}", async_patched)
