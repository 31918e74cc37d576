"""A chat model that returns scripted replies."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, override

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from ..core.events import generate_id

type Reply = str | ToolCall | list[Any] | AIMessage | Exception
type ScriptEntry = Reply | Callable[[list[BaseMessage]], Reply]


def tool_call(name: str, /, **args: Any) -> ToolCall:
    """Return a script entry that calls the tool `name` with `args`. Each use gets a new id."""
    return ToolCall(name=name, args=args, id=None, type="tool_call")


class ScriptedModel(BaseChatModel):
    """Returns the replies in `script`, streams them word by word, and records its prompts.

    A script is a list with one entry for each call, or one function for all calls. An entry is a
    text, a `tool_call`, a list of those, an `AIMessage`, an exception to raise, or a function
    from the prompt's messages to any of these.
    """

    script: Any
    token_seconds: float = 0
    """The simulated latency of each word, in seconds."""
    prompts: list[list[BaseMessage]] = Field(default_factory=list)
    offered_tools: list[list[dict[str, Any]]] = Field(default_factory=list)

    def __init__(self, script: Sequence[ScriptEntry] | ScriptEntry, **fields: Any) -> None:
        entries = script if isinstance(script, list | tuple) else [script]
        super().__init__(**{"script": script if callable(script) else list(entries), **fields})

    @property
    @override
    def _llm_type(self) -> str:
        return "scripted"

    @override
    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _get_next_reply(self, messages: list[BaseMessage], tools: Any) -> AIMessage:
        self.prompts.append(list(messages))
        self.offered_tools.append(tools or [])
        if not self.script:
            raise IndexError(f"the script has no entry for call {len(self.prompts)}")
        entry = self.script if callable(self.script) else self.script.pop(0)
        reply = entry(messages) if callable(entry) else entry
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, AIMessage):
            return reply.model_copy(deep=True)
        parts = reply if isinstance(reply, list) else [reply]
        calls = [
            {**part, "id": part.get("id") or f"call_{generate_id()}"}
            for part in parts
            if isinstance(part, dict)
        ]
        return AIMessage("".join(part for part in parts if isinstance(part, str)), tool_calls=calls)

    @override
    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        reply = self._get_next_reply(messages, kwargs.get("tools"))
        if self.token_seconds:
            time.sleep(self.token_seconds * len(_split_tokens(reply)))
        return ChatResult(generations=[ChatGeneration(message=reply)])

    @override
    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        reply = self._get_next_reply(messages, kwargs.get("tools"))
        if self.token_seconds:
            await asyncio.sleep(self.token_seconds * len(_split_tokens(reply)))
        return ChatResult(generations=[ChatGeneration(message=reply)])

    @override
    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        for chunk in _iter_chunks(self._get_next_reply(messages, kwargs.get("tools"))):
            time.sleep(self.token_seconds if chunk.text else 0)
            yield chunk

    @override
    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        for chunk in _iter_chunks(self._get_next_reply(messages, kwargs.get("tools"))):
            await asyncio.sleep(self.token_seconds if chunk.text else 0)
            yield chunk


def _split_tokens(reply: AIMessage) -> list[Any]:
    return (
        re.findall(r"\s*\S+|\s+", reply.content)
        if isinstance(reply.content, str)
        else [reply.content]
    )


def _iter_chunks(reply: AIMessage) -> Iterator[ChatGenerationChunk]:
    chunk_fields: list[dict[str, Any]] = [{"content": token} for token in _split_tokens(reply)]
    for index, call in enumerate(reply.tool_calls):
        args = json.dumps(call["args"], ensure_ascii=False)
        midpoint = len(args) // 2
        first_chunk = {
            "name": call["name"],
            "id": call["id"],
            "args": args[:midpoint],
            "index": index,
        }
        second_chunk = {"name": None, "id": None, "args": args[midpoint:], "index": index}
        chunk_fields += [{"tool_call_chunks": [first_chunk]}, {"tool_call_chunks": [second_chunk]}]
    metadata_fields = ("additional_kwargs", "response_metadata", "usage_metadata")
    chunk_fields.append(
        {"chunk_position": "last", **{name: getattr(reply, name) for name in metadata_fields}}
    )
    for fields in chunk_fields:
        yield ChatGenerationChunk(
            message=AIMessageChunk(**{"content": "", "id": reply.id, **fields})
        )
