"""Callback handlers that stream a reply once it has passed: whole, or in checked windows."""

import os
import re
from typing import Any, override

from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp

from ..core.concurrency import get_async_loop, run_sync
from ..messages.replacements import Refusal, is_unavailable
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ContentItem
from ..runtime.pipeline import run_checks
from ..runtime.routing import route_rendered_text, route_reply
from ..runtime.stream_buffer import StreamBuffer, StreamHandler, emit_chunk
from ..taint.markup import may_start_resource
from .model_response import is_refusal

_FIRST_WINDOW_CHARS = 12  # each later window is twice as long
_MAX_WINDOW_CHARS = 200
_OVERLAP_CHARS = 200
_MAX_NUMBER_CHARS = 48
_UP_TO_LAST_BREAK = re.compile(r".*[\s\u2e80-\uffff]", re.DOTALL)  # CJK text has no spaces
_TRAILING_NUMBERS = re.compile(r"(?<!\S)(\S*\d\S*\s+)+$")


class ModelCallAborted(GraphBubbleUp):
    """Ends a model call with a refusal. Retry and fallback middleware do not catch this type."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__("a safety check stopped the model call")
        self.refusal = refusal


def create_stream_handler(run: AgentRun, buffer: StreamBuffer) -> BufferedStreamHandler:
    """Return the handler for the context's `stream` setting."""
    if not run.context_state.streams_in_chunks:
        return BufferedStreamHandler(run, buffer)
    return (_AsyncChunkedStreamHandler if get_async_loop() else _ChunkedStreamHandler)(run, buffer)


class BufferedStreamHandler(StreamHandler):
    """Emits the reply as one chunk, under the name of the model that wrote it.

    Attributes:
        refusal: Set if the handler aborted the model call.
    """

    def __init__(self, run: AgentRun, buffer: StreamBuffer) -> None:
        self._run, self._buffer = run, buffer
        self._model_info: dict[str, Any] = {}
        self.refusal: Refusal | None = None

    @override
    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        self._model_info = {"serialized": serialized, **kwargs}

    async def finish(self, reply: AIMessage) -> None:
        """Emit what remains of the checked `reply`."""
        model_info = None if is_refusal(self._run, reply) else self._model_info
        await self._buffer.emit_message(reply, model_info)


class _ChunkedStreamHandler(BufferedStreamHandler):
    """Emits text as its windows pass. After a redaction or a failed check it buffers the rest."""

    raise_error = True

    def __init__(self, run: AgentRun, buffer: StreamBuffer) -> None:
        super().__init__(run, buffer)
        self._reset()

    def _reset(self) -> None:
        self._unchecked = self._overlap = self._unsent = ""
        self._sent: list[str] = []
        self._window_size = _FIRST_WINDOW_CHARS
        self._window: ContentItem | None = None
        self._run_manager: Any = None
        self._is_buffering = False

    @override
    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        super().on_chat_model_start(serialized, messages, **kwargs)
        self._reset()  # this may be a retry or a fallback
        self._is_buffering = TAG_NOSTREAM in (kwargs.get("tags") or ())

    @override
    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> Any:
        run_sync(self._handle_chunk(chunk))

    @override
    async def finish(self, reply: AIMessage) -> None:
        if self._run_manager is None:
            return await super().finish(reply)
        sent = "" if is_refusal(self._run, reply) else "".join(self._sent)
        sent_count = len(os.path.commonprefix([sent, reply.text]))  # noqa: RUF071 (not paths)
        await self._buffer.emit_reply_end(self._run_manager, reply, _skip_text(reply, sent_count))

    async def _handle_chunk(self, chunk: Any) -> None:
        if self._is_buffering or not hasattr(chunk, "message"):
            return
        self._unchecked += chunk.message.text
        if self._window is None and len(self._unchecked) >= self._window_size:
            await self._start_window()
        if self._window and all(check.verdict for check in self._window.checks.values()):
            window, self._window = self._window, None
            await run_checks(self._run, [window])
            if window.refusal and not is_unavailable(window.block_info):
                self.refusal = window.refusal
                raise ModelCallAborted(window.refusal)
            self._is_buffering = window.is_edited or bool(window.refusal)
            if not self._is_buffering:
                await self._emit_passed_text(chunk.message.id)

    async def _start_window(self) -> None:
        """Start checking up to the last word break, so that no key or placeholder is split."""
        if not (words := _UP_TO_LAST_BREAK.match(self._unchecked)):
            self._window_size = len(self._unchecked) + len(self._unchecked) // 4
            return
        run, self._unchecked = self._run, self._unchecked[words.end() :]
        text = run.turn.pseudonymizer.restore_values(words[0], run)
        render_requests = route_rendered_text(run)
        if render_requests and may_start_resource(self._overlap[-1:] + text):
            self._is_buffering = True  # only the whole answer shows whether it is an image or code
            return
        requests = render_requests + route_reply(run)
        self._window = ContentItem(self._overlap + text, "assistant", requests)
        self._overlap = (self._overlap + text)[-_OVERLAP_CHARS:]
        self._unsent += text
        self._window_size = min(2 * self._window_size, _MAX_WINDOW_CHARS)
        await run_checks(run, [self._window], wait=False)

    async def _emit_passed_text(self, message_id: str | None) -> None:
        """Emit the text that has passed, except trailing digits that may start a card number."""
        search_start = max(len(self._unsent) - _MAX_NUMBER_CHARS, 0)
        numbers = _TRAILING_NUMBERS.search(self._unsent, search_start)
        end = numbers.start() if numbers else len(self._unsent)
        text, self._unsent = self._unsent[:end], self._unsent[end:]
        if text:
            if self._run_manager is None:
                self._run_manager = await self._buffer.emit_reply_start(self._model_info)
            self._sent.append(text)
            await emit_chunk(self._run_manager, AIMessageChunk(content=text, id=message_id))


class _AsyncChunkedStreamHandler(_ChunkedStreamHandler):
    """The same for an async run."""

    @override
    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        await self._handle_chunk(chunk)


def _skip_text(reply: AIMessage, char_count: int) -> Any:
    """Return the content of `reply` without its first `char_count` characters of text."""
    if isinstance(reply.content, str):
        return reply.content[char_count:]
    blocks = []
    for block in reply.content:
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        if block.get("type") == "text":
            text = block["text"]
            block, char_count = {**block, "text": text[char_count:]}, max(char_count - len(text), 0)
        blocks.append(block)
    return blocks
