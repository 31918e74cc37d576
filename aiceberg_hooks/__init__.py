"""Composable safety hooks for LangChain agents."""

from .audit.decision import Decision
from .audit.report import Report
from .context import AicebergContext
from .core.errors import AicebergError, ConfigError, Unavailable, Withheld
from .core.events import Event
from .core.verdicts import Finding, Verdict
from .detectors import detector
from .engines import Engine
from .engines.embedded import EmbeddedEngine
from .engines.hosted import HostedEngine
from .guards.checkpointer import guard_checkpointer
from .guards.deep_agent import guard_deep_agent
from .guards.memory import StoreWithheld
from .guards.model import guard_model
from .guards.retriever import guard_retriever
from .guards.store import guard_store
from .guards.tool_node import guard_tools
from .hooks.action_gate import action_gate
from .hooks.input_gate import input_gate
from .hooks.memory_monitor import memory_monitor
from .hooks.model_monitor import model_monitor
from .hooks.output_gate import output_gate
from .hooks.presets import AicebergMiddleware
from .hooks.tool_monitor import tool_monitor
from .taint.authorizer import AuthorizationRequest

__all__ = [
    "AicebergContext",
    "AicebergError",
    "AicebergMiddleware",
    "AuthorizationRequest",
    "ConfigError",
    "Decision",
    "EmbeddedEngine",
    "Engine",
    "Event",
    "Finding",
    "HostedEngine",
    "Report",
    "StoreWithheld",
    "Unavailable",
    "Verdict",
    "Withheld",
    "action_gate",
    "detector",
    "guard_checkpointer",
    "guard_deep_agent",
    "guard_model",
    "guard_retriever",
    "guard_store",
    "guard_tools",
    "input_gate",
    "memory_monitor",
    "model_monitor",
    "output_gate",
    "tool_monitor",
]
