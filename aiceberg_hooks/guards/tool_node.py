"""A `ToolNode` that checks its calls and results, for a `StateGraph`."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, override

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from ..boundaries.call_ids import make_ids_unique
from ..boundaries.human_review import review_calls
from ..boundaries.tool_call import check_calls
from ..compat.graph_invocation import GraphInvocation
from ..compat.run_config import use_config
from ..compat.tool_node import parse_tool_node_input
from ..context import AicebergContext
from ..core.concurrency import call_sync_or_async, run_sync
from ..core.errors import ConfigError
from ..hooks.hook import Hook
from ..hooks.middleware import call_handlers, get_hooks, get_tool_handlers
from ..hooks.presets import build_tool_hooks
from ..messages.replacements import is_scrubbed, is_unavailable, scrub_call
from ..messages.tool_calls import get_tool_calls, replace_tool_calls
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ToolCall
from ..runtime.graph_turn import GraphTurn
from ..runtime.provenance_tracking import update_provenance
from ..runtime.subscriptions import Boundary, SubscriptionRegistry

type CheckedCalls = Sequence[tuple[ToolCall, ToolCall]]
"""Each call of the step, paired with its form after checks, edits and the assignment of an id."""

_current_step: ContextVar[tuple[AgentRun, CheckedCalls]] = ContextVar("aiceberg_tool_step")


def guard_tools(
    tools: Sequence[BaseTool | Callable[..., Any]],
    ctx: AicebergContext | Sequence[Any],
    **options: Any,
) -> ToolNode:
    """Return a `ToolNode` that checks calls and results. A review pauses before any call runs.

    Args:
        ctx: A context, or a list of hooks to choose their options or to add the action gate.
        options: `ToolNode`'s own, such as `name` and `handle_tool_errors`.

    Raises:
        ConfigError: No hook checks tool calls, or the hooks have different contexts.
    """
    hooks = build_tool_hooks(ctx) if isinstance(ctx, AicebergContext) else get_hooks(ctx)
    if not any(hook.can_block_calls for hook in hooks):
        raise ConfigError("guard_tools needs a hook that watches tools")
    if any(hook.ctx is not hooks[0].ctx for hook in hooks):
        raise ConfigError("the hooks of one tool node must share one AicebergContext")
    return GuardedToolNode(tools, hooks, **options)


def find_guarded_tool_node(ctx: AicebergContext) -> GuardedToolNode | None:
    """Return the running graph's guarded tool node, if it has exactly one for `ctx`."""
    graph = GraphInvocation.get_current()
    nodes = graph.get_tool_nodes() if graph else []
    guarded = [node for node in nodes if isinstance(node, GuardedToolNode) and node.ctx is ctx]
    return guarded[0] if len(guarded) == 1 else None


class GuardedToolNode(ToolNode):
    """The node that `guard_tools` returns."""

    def __init__(self, tools: Sequence[Any], hooks: Sequence[Hook], **options: Any) -> None:
        super().__init__(
            tools,
            wrap_tool_call=lambda request, handler: run_sync(self._run_call(request, handler)),
            awrap_tool_call=self._run_call,
            **options,
        )
        self.ctx, self._handlers = hooks[0].ctx, get_tool_handlers(hooks)
        self.subscriptions = [s for hook in hooks for s in hook.subscriptions]

    @override
    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_sync(self.ainvoke(input, config, **kwargs))

    @override
    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with use_config(ensure_config(config)):
            calls, state, key = parse_tool_node_input(self, input)
            state = (
                {key: state} if isinstance(state, list) else dict(getattr(state, "__dict__", state))
            )
            state["messages"] = [m for m in state.get(key, ()) if isinstance(m, BaseMessage)]
            graph_turn = await GraphTurn.get_current(self.ctx.state, state["messages"])
            run = self._create_run(graph_turn, state)
            unique_calls = make_ids_unique(calls)
            by_id = await self._check_and_review(run, graph_turn, unique_calls)
            checked = [
                (call, by_id.get(u["id"], u)) for call, u in zip(calls, unique_calls, strict=True)
            ]
            with _current_step.set((run, checked)):
                methods = super().invoke, super().ainvoke
                output = await call_sync_or_async(*methods, input, config, **kwargs)
            run.checkpoint.discard_decided_calls(call["id"] for call in unique_calls)
            await graph_turn.finish_call()
            run.turn.raise_config_error()
            return _add_changed_reply(run, output, checked, key)

    def _create_run(self, graph_turn: GraphTurn, state: Mapping[str, Any]) -> AgentRun:
        # Making the guarded model's checks of a result too saves its round trip.
        has_model_hook = any(s.boundary is Boundary.PROMPT for s in self.subscriptions)
        extra = () if has_model_hook else graph_turn.model_subscriptions
        run = AgentRun(graph_turn.turn, SubscriptionRegistry([*self.subscriptions, *extra]), state)
        run.tools |= self.tools_by_name
        run.turn.tool_call_history.tools |= self.tools_by_name
        return run

    async def _check_and_review(
        self, run: AgentRun, graph_turn: GraphTurn, calls: Sequence[ToolCall]
    ) -> dict[str, ToolCall]:
        """Return the calls that a reviewer edited or that were scrubbed, by id."""
        run.checkpoint.start_step(run.step_id)
        await update_provenance(run)
        records = run.checkpoint.calls
        unchecked = [
            call
            for call in calls
            if not is_scrubbed(call)
            if call["id"] not in records or not records[call["id"]].is_about(call)
        ]
        await check_calls(run, unchecked)
        await graph_turn.save()  # a review pauses below, and its resume needs the verdicts
        run.turn.raise_config_error()
        changed = await review_calls(run, calls)
        if any(record.decision for record in records.values()):
            graph_turn.mark_reviewed()
        for call in unchecked:
            record = records[call["id"]]
            if record.block_info and not (record.decision or is_unavailable(record.block_info)):
                changed[call["id"]] = scrub_call(call, self.tools_by_name)
        return changed

    async def _run_call(self, request: Any, handler: Any) -> Any:
        run, checked = _current_step.get()
        call = _find_checked_call(checked, original := request.tool_call)
        request = request.override(tool_call=call, tool=self.tools_by_name.get(call["name"]))
        result = await call_handlers(run, self._handlers, handler, request)
        if isinstance(result, ToolMessage):
            result.tool_call_id = original["id"]
        return result


def _find_checked_call(checked: CheckedCalls, call: ToolCall) -> ToolCall:
    """Return the checked form of `call`. Equal calls are told apart by identity."""
    matches = [pair for pair in checked if pair[0] == call]
    return min(matches, key=lambda pair: pair[0] is not call, default=(call, call))[1]


def _add_changed_reply(run: AgentRun, output: Any, checked: CheckedCalls, key: str) -> Any:
    """Add the reply with its `checked` calls to `output`, if state replaces messages by id."""
    graph = GraphInvocation.get_current()
    if not (run.reply and run.reply.id and graph):
        return output
    calls = [{**_find_checked_call(checked, c), "id": c["id"]} for c in get_tool_calls(run.reply)]
    if (reply := replace_tool_calls(run.reply, calls)) is run.reply or not graph.merges_by_id(key):
        return output
    if isinstance(output, dict):
        return {key: [reply, *output[key]]}
    return [Command(update={key: [reply]}), *output]
