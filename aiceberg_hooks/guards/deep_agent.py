"""A Deep Agent with the hooks on the main agent and on every sub-agent."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from os import PathLike, fspath
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from ..context import AicebergContext
from ..core.errors import ConfigError, require_names
from ..core.tool_spec import ToolSpec
from ..hooks.authorization import Authorizer
from ..hooks.hook import OnCallFlag
from ..hooks.presets import build_all_hooks
from ..runtime.hook_registry import has_hooks
from ..taint.commands import analyze_command
from .checkpointer import guard_checkpointer

# For `task`, the gate checks the sub-agent's calls.
_READ_TOOLS = (
    *("ls", "read_file", "glob", "grep", "write_todos", "compact_conversation"),
    *("task", "check_async_task", "list_async_tasks"),
)
_ASYNC_TASK_TOOLS = ("start_async_task", "update_async_task", "cancel_async_task")
_DEFAULT_WORKSPACE = "/workspace"  # for a backend without a local directory


def guard_deep_agent(
    ctx: AicebergContext,
    *,
    read_only: Iterable[str] = (),
    trusted: Iterable[str] = (),
    allow: Iterable[str] | Callable[[Any], Any] = (),
    authorizer: Authorizer | None = None,
    on_flag: OnCallFlag | Mapping[str, OnCallFlag] = "block",
    workspace: str | PathLike[str] | None = None,
    **arguments: Any,
) -> Any:
    """Return `create_deep_agent(**arguments)` with all six hooks on it and on each sub-agent.

    The action gate allows work inside the workspace and on loopback hosts. It is not a sandbox.

    Args:
        read_only, trusted, allow, authorizer, on_flag: The options of the action gate.
        workspace: The directory in which the backend runs commands. The default is the backend's
            `root_dir`, or `/workspace` if it has none.

    Raises:
        ConfigError: Deep Agents is not installed, or a compiled sub-agent has no hooks.
    """
    try:
        from deepagents import create_deep_agent

        from ..compat.deep_agents import list_implicit_subagents
    except ImportError:
        raise ConfigError("guard_deep_agent needs Deep Agents: pip install deepagents") from None

    analyze_command("", "shell")  # imports the parser now, and not on the event loop
    build_hooks = partial(
        build_all_hooks,
        ctx,
        agent_tools=["task"],
        default_specs=_build_tool_specs(arguments.get("backend"), workspace),
        authorizer=authorizer,
        on_flag=on_flag,
        read_only=require_names("read_only=", read_only),
        trusted=require_names("trusted=", trusted),
        allow=allow if callable(allow) else require_names("allow=", allow),
    )

    def guard_subagent(spec: Mapping[str, Any]) -> Mapping[str, Any]:
        if "runnable" in spec and not has_hooks(spec["runnable"]):
            raise ConfigError(
                f"the sub-agent {spec['name']!r} is already built, so hooks cannot be added: "
                "give it its own on the same context"
            )
        # The answer of a remote sub-agent is checked as a tool result.
        if "runnable" in spec or "graph_id" in spec:
            return spec
        return {**spec, "middleware": build_hooks(around=spec.get("middleware", ()))}

    subagents = [*list_implicit_subagents(arguments), *(arguments.get("subagents") or ())]
    arguments["subagents"] = list(map(guard_subagent, subagents))
    arguments["middleware"] = build_hooks(around=arguments.get("middleware") or ())
    if isinstance(arguments.get("checkpointer"), BaseCheckpointSaver):
        arguments["checkpointer"] = guard_checkpointer(arguments["checkpointer"], ctx)
    return create_deep_agent(**arguments)


def _build_tool_specs(backend: Any, workspace: str | PathLike[str] | None) -> dict[str, ToolSpec]:
    """Return the specs of the built-in tools, by name."""
    backend = getattr(backend, "default", backend)  # a `CompositeBackend` runs commands there
    directory = fspath(workspace or getattr(backend, "cwd", _DEFAULT_WORKSPACE))
    # Without `virtual_mode`, the file tools reach every file on this machine.
    is_confined = getattr(backend, "virtual_mode", True)
    write_spec = ToolSpec("write", workspace=directory if is_confined else None)
    return {
        **dict.fromkeys(_READ_TOOLS, ToolSpec("read")),
        **dict.fromkeys(_ASYNC_TASK_TOOLS, ToolSpec("write")),
        **dict.fromkeys(("write_file", "edit_file"), write_spec),
        "delete": write_spec if is_confined else ToolSpec("critical"),
        "execute": ToolSpec("execute", commands=("command",), workspace=directory),
    }
