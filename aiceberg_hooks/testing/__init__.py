"""Utilities for testing guarded agents offline."""

from .fake_server import FakeAiceberg
from .replay import replay_conversation
from .scan import scan_agent
from .scripted_model import ScriptedModel, tool_call

__all__ = ["FakeAiceberg", "ScriptedModel", "replay_conversation", "scan_agent", "tool_call"]
