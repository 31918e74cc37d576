"""The state schema by which an agent's hooks find each other.

Each middleware adds a managed value that lists its hooks. A managed value belongs to the compiled
graph and is never checkpointed, so it can hold live objects.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict, get_type_hints

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.middleware.types import PrivateStateAttr
from langgraph.managed.base import ManagedValue

from ..compat.graph_invocation import GraphInvocation
from ..core.errors import ConfigError
from .context_state import ContextState
from .subscriptions import Subscription

STATE_KEY = "aiceberg"
"""The key of the agent's state that holds the `CheckpointState`."""


class RegisteredHook(NamedTuple):
    """A hook, as the other hooks of its agent see it."""

    name: str
    context_state: ContextState
    subscriptions: Sequence[Subscription]


class _HookList(ManagedValue[bool]):
    """The base of the managed value that lists one middleware's hooks."""

    hooks: Sequence[RegisteredHook] = ()
    get = staticmethod(bool)  # type: ignore[assignment]  # the value itself is never read


def _keep_newest(_: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return new


def build_state_schema(middleware_name: str, hooks: Sequence[RegisteredHook], base: Any) -> Any:
    """Return a state schema that registers `hooks` and has the keys of the schema `base`."""
    is_default = base is vars(AgentMiddleware)["state_schema"]
    hook_list = type("HookList", (_HookList,), {"hooks": hooks})
    fields = {
        **({} if is_default else get_type_hints(base, include_extras=True)),
        STATE_KEY: NotRequired[Annotated[dict[str, Any], PrivateStateAttr, _keep_newest]],
        f"{STATE_KEY}_{middleware_name}": NotRequired[Annotated[bool, PrivateStateAttr, hook_list]],
    }
    return TypedDict("AicebergState", fields)  # type: ignore[operator]


def has_hooks(agent: Any) -> bool:
    """Return whether the compiled `agent` has any of our hooks."""
    return STATE_KEY in getattr(agent, "channels", ())


def get_registered_hooks(graph: GraphInvocation) -> list[RegisteredHook]:
    """Return the hooks of the running agent.

    Raises:
        ConfigError: A hook is listed twice, or two hooks have different contexts.
    """
    hook_lists = (value for value in graph.get_managed_values() if _HookList in value.__mro__)
    hooks = [hook for hook_list in hook_lists for hook in hook_list.hooks]
    names = [hook.name for hook in hooks]
    if name := next((name for name in names if names.count(name) > 1), None):
        raise ConfigError(f"the agent has {name} twice: on its own, and inside another middleware")
    if any(hook.context_state is not hooks[0].context_state for hook in hooks):
        raise ConfigError("the hooks of one agent must share one AicebergContext")
    return hooks
