"""What LangGraph passes to a checkpointer: reserved channels, and the run's context."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.serde import types

RESUME_CHANNEL = "__resume__"
ERROR_CHANNEL = "__error__"


def get_run_context(config: Mapping[str, Any]) -> Any:
    """Return the `context=` of the run that writes with `config`, or None outside a run."""
    return getattr(config.get("configurable", {}).get("__pregel_runtime"), "context", None)


def is_transcript_write(value: object) -> bool:
    """Return whether `value` is the checkpoint of a `TranscriptChannel`.

    It is a named tuple whose `entries` each have a message as `value`, and its `search_text`.
    """
    return isinstance(value, getattr(types, "_TranscriptWrite", ()))
