"""The config of the running node, which LangChain keeps in a context variable."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context, copy_context
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config


def get_config() -> RunnableConfig:
    """Return the current config, which is empty outside a runnable."""
    return var_child_runnable_config.get() or {}


@contextmanager
def use_config(config: RunnableConfig) -> Iterator[None]:
    """Make `config` the one that every runnable in the block inherits."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def copy_context_without_config() -> Context:
    """Return the caller's context variables, without the run's config and callbacks."""
    context = copy_context()
    context.run(var_child_runnable_config.set, None)
    return context


def get_configurable() -> Mapping[str, Any]:
    return get_config().get("configurable") or {}


def get_checkpointer() -> Any:
    return get_configurable().get("__pregel_checkpointer")


def get_agent_name() -> str | None:
    """Return the `name` that was given to `create_agent`."""
    return get_config().get("metadata", {}).get("lc_agent_name")


def is_in_before_agent() -> bool:
    """Return whether the running node is the `before_agent` hook of a middleware."""
    return str(get_config().get("metadata", {}).get("langgraph_node")).endswith(".before_agent")


def get_graph_namespace() -> str:
    """Return the running graph's checkpoint namespace: `node:task|node:task`, or empty."""
    return str(get_configurable().get("checkpoint_ns", "")).rpartition("|")[0]


def is_graph_inside_tool() -> bool:
    """Return whether the running graph was invoked from the tool node of another."""
    return "tools:" in get_graph_namespace()
