"""The values with which the running node was resumed."""

from typing import Any

from .run_config import get_configurable


def was_resumed_by_id(value: Any) -> bool:
    """Return whether `value`, which `interrupt()` returned, was addressed to an interrupt id."""
    return any(value is one for one in get_configurable().get("__pregel_resume_map", {}).values())


def get_resume_values() -> list[Any]:
    """Return the answers to the running node's interrupts so far."""
    return list(getattr(get_configurable().get("__pregel_scratchpad"), "resume", ()))
