"""Content that a model's provider fetched by itself, and that no tool message holds."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import BaseMessage

from ..messages.tool_calls import get_copied_call_id
from . import lexicon

# Any other block is assumed to be a result, so that a new kind of server-side tool is covered.
_MODEL_BLOCK_TYPES = lexicon.parse_words(
    "text output_text reasoning reasoning_content thinking redacted_thinking refusal image audio "
    "image_url tool_use tool_call tool_call_chunk invalid_tool_call function_call computer_call"
)
_RESULT_KEYS = (
    "annotations",
    "citations",
    "grounding_metadata",
    "url_context_metadata",
    "search_results",
    "tool_outputs",
    "executed_tools",
)


def find_provider_results(reply: BaseMessage) -> Iterator[Any]:
    """Yield the parts of `reply` that show that the provider ran a tool of its own."""
    blocks = (
        [block for block in reply.content if isinstance(block, dict)] if _has_blocks(reply) else []
    )
    for block in blocks:
        if block.get("type", "text") not in _MODEL_BLOCK_TYPES and not get_copied_call_id(block):
            yield block
    for container in (*blocks, reply.response_metadata, reply.additional_kwargs):
        yield from filter(None, map(container.get, _RESULT_KEYS))


def has_media(message: BaseMessage) -> bool:
    """Return whether `message` has content that a model can read and the index cannot."""
    return _has_blocks(message) and any(
        isinstance(block, dict) and block.get("type") in ("image", "image_url", "audio", "file")
        for block in message.content
    )


def _has_blocks(message: BaseMessage) -> bool:
    return isinstance(message.content, list)
