"""LangChain's protocol for the callback handlers that feed streams."""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler


class StreamingMixin:
    """Makes a model stream its tokens to the callback handler that inherits this."""

    def tap_output_iter(self, run_id: Any, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def is_stream_handler(handler: BaseCallbackHandler) -> bool:
    return hasattr(handler, "tap_output_iter")


def exclude_from_stream(handler: BaseCallbackHandler, message_id: str | None) -> None:
    """Keep a message that enters state out of `stream_mode="messages"`."""
    if hasattr(handler, "seen"):
        handler.seen.add(message_id)
