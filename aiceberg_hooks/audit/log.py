"""Writing to the application's log."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import structlog

from .decision import Decision

_LOGGER_NAME = "aiceberg_hooks"
_standard_logger = logging.getLogger(_LOGGER_NAME)
# Omitted when no handler is configured, because `logging` then prints to the terminal.
_VERBOSE_FIELDS = {"id", "text_id", "input_id", "parent_id", "run_id", "session_id", "policy"}
_VERBOSE_FIELDS |= {"findings", "causes"}


def log_event(level: int, name: str, **fields: Any) -> None:
    """Log the event `name` with `fields`, at a `level` of the `logging` module."""
    _emit_record(level, name, lambda: fields)


def log_decision(decision: Decision) -> None:
    """Log `decision` without its `message`, which is free text and may contain private values."""
    if decision.error or decision.action == "stopped":
        level = logging.WARNING
    elif decision.action == "allowed" or decision.ran is not None:
        level = logging.DEBUG
    else:
        level = logging.INFO

    def get_fields() -> dict[str, Any]:
        fields = decision.as_dict()
        fields.pop("message", None)
        return fields

    _emit_record(level, decision.name, get_fields)


def _emit_record(level: int, name: str, get_fields: Callable[[], Mapping[str, Any]]) -> None:
    # Unconfigured, structlog prints every level, so `logging` is used until it is configured.
    if structlog.is_configured():
        method_name = logging.getLevelName(level).lower()
        getattr(structlog.get_logger(_LOGGER_NAME), method_name)(name, **get_fields())
    elif _standard_logger.isEnabledFor(level):
        omitted = () if _standard_logger.hasHandlers() else _VERBOSE_FIELDS
        pairs = (f"{key}={value!r}" for key, value in get_fields().items() if key not in omitted)
        _standard_logger.log(level, "%s %s", name, " ".join(pairs))
