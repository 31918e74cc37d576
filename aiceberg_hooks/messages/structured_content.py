"""An MCP result's structured content, which LangChain puts in the tool message's artifact."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage

_KEY = "structured_content"


def get_structured_content(message: BaseMessage) -> Any:
    """Return the structured content of `message`, or None if it has none."""
    artifact = vars(message).get("artifact")
    return artifact.get(_KEY) if isinstance(artifact, Mapping) else None


def replace_structured_content(message: BaseMessage, data: Any) -> BaseMessage:
    """Return a copy of `message`, which has structured content, with `data` in its place."""
    return message.model_copy(update={"artifact": {**vars(message)["artifact"], _KEY: data}})
