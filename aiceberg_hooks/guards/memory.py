"""What the guards of stores and retrievers share: their run, and the error that they raise."""

from collections.abc import Iterable

from ..compat.tool_node import HandledToolError
from ..context import AicebergContext
from ..core.errors import Withheld
from ..hooks.hook import Hook, OnFlag
from ..messages.replacements import is_unavailable
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ContentItem, select_refusal
from ..runtime.graph_turn import GraphTurn
from ..runtime.subscriptions import Boundary, SubscriptionRegistry
from ..runtime.turn import get_tool_scope


class StoreWithheld(Withheld, HandledToolError):
    """A write was blocked, or the check of a store's or a retriever's content failed.

    In an agent's tool it becomes an error message for the model, and the run continues.
    """


def build_memory_hook(name: str, ctx: AicebergContext, on_flag: OnFlag) -> Hook:
    hook = Hook(name, ctx)
    hook.subscribe(Boundary.MEMORY, "agt_mem", on_flag)
    return hook


def create_memory_run(hook: Hook, graph_turn: GraphTurn) -> AgentRun:
    return AgentRun(graph_turn.turn, SubscriptionRegistry(hook.subscriptions), {"messages": []})


def raise_if_refused(run: AgentRun, items: Iterable[ContentItem], template: str) -> None:
    """Raise `StoreWithheld` if any of `items` is refused. `{}` in `template` takes the cause."""
    scope = get_tool_scope()
    if run.turn.config_error and scope:  # if raised in a tool, it would be retried
        scope.turn.config_error = run.turn.config_error
    else:
        run.turn.raise_config_error()
    if refusal := select_refusal(items):
        if is_unavailable(refusal.block_info):
            message = template.format(" because a safety check was unavailable")
        else:
            message = template.format(" by a safety check") + " Do not try again."
        if scope:
            scope.blocks[message] = refusal.block_info
        raise StoreWithheld(message, refusal.block_info)
