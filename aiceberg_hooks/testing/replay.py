"""Replaying a recorded conversation through real middleware, with stub tools."""

import asyncio
import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, Literal

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from ..audit.decision import Decision
from ..core.errors import AicebergError
from ..core.events import generate_id
from ..core.text_edits import REDACTED, REMOVAL_MARKER
from .conversations import Conversation, RecordedTurn, Step
from .replay_middleware import (
    CallState,
    Middleware,
    ResultRestorer,
    StubExecutor,
    block_real_tools,
    replace_tools_with_stubs,
)
from .replay_outcomes import Intervention, Replay, ReplayedCall, ReplayedTurn
from .scripted_model import ScriptedModel
from .stub_tools import create_stub, derive_definitions

REPLAY_MODEL_KEY = "aiceberg_replay"
"""A key in the callback metadata of the scripted model."""

_MAX_NODES_PER_STEP = 200
_EDIT_MARKERS: dict[Literal["cut", "redacted"], str] = {"cut": REMOVAL_MARKER, "redacted": REDACTED}
_HOOK_POINTS = (
    "before_agent",
    "before_model",
    "wrap_model_call",
    "after_model",
    "wrap_tool_call",
    "after_agent",
)


def replay_conversation(
    messages: Iterable[Any] | Conversation,
    middleware: Sequence[Middleware],
    *,
    tools: Iterable[Any] = (),
    decisions: Sequence[Decision] = (),
    context: Any = None,
) -> Replay:
    """Replay `messages` through `middleware` in a `create_agent` graph. No real tool runs.

    A scripted model repeats the recorded replies, and stubs return the recorded results. The
    replay continues after a flag as the recording did: a paused call is approved, and a blocked
    call still gets its recorded result. After a refusal it continues with the next turn.

    Args:
        messages: OpenAI or LangChain messages, as objects or as dictionaries.
        tools: Tools or tool definitions. Missing definitions are derived from the calls.
        decisions: The list that the context's `on_decision` appends to. It supplies the hook
            names, and the signals of paused calls.
        context: The `context=` of each invocation.

    Raises:
        ConfigError: A message or a tool definition is malformed.
        AicebergError: A check was unavailable, or an interrupt is not a review request.
    """
    conversation = (
        messages if isinstance(messages, Conversation) else Conversation.from_messages(messages)
    )
    return _Replayer(conversation, middleware, tools, decisions, context).replay_turns()


class _Replayer:
    """The agent and the state of one replay."""

    def __init__(
        self,
        conversation: Conversation,
        middleware: Sequence[Middleware],
        tools: Iterable[Any],
        decisions: Sequence[Decision],
        context: Any,
    ) -> None:
        self._conversation, self._decisions, self._context = conversation, decisions, context
        self._steps: Iterator[Step] = iter(())
        self._turn = ReplayedTurn()
        self._calls: dict[str | None, CallState] = {}
        self._model = ScriptedModel(
            self._generate_reply, cache=False, metadata={REPLAY_MODEL_KEY: True}
        )
        self._executor = StubExecutor(self._model, self._calls)

        middleware = [replace_tools_with_stubs(item) for item in middleware]
        stubs = {stub.name: stub for stub in map(create_stub, tools)}
        defined = {*stubs, *(tool.name for m in middleware for tool in getattr(m, "tools", ()))}
        undefined_calls = [call for call in conversation.tool_calls if call["name"] not in defined]
        self._is_async = any(map(_requires_async, middleware))
        self._agent = create_agent(
            self._model,
            [*stubs.values(), *map(create_stub, derive_definitions(undefined_calls))],
            system_prompt=conversation.system_prompt,
            middleware=[
                ResultRestorer(self._calls, self._record_blocked_call),
                *middleware,
                self._executor,
            ],
            checkpointer=InMemorySaver(),
        )
        step_count = sum(len(turn.steps) + 1 for turn in conversation.turns)
        self._config: RunnableConfig = {
            "configurable": {"thread_id": generate_id()},
            "recursion_limit": _MAX_NODES_PER_STEP * (step_count + 1),
        }

    def replay_turns(self) -> Replay:
        with block_real_tools():
            turns = [self._replay_turn(turn) for turn in self._conversation.turns]
        return Replay(turns, self._executor.offered_tools)

    def _replay_turn(self, turn: RecordedTurn) -> ReplayedTurn:
        self._steps, self._turn = iter(turn.steps), ReplayedTurn()
        self._calls.clear()
        decision_index = len(self._decisions)
        state = self._invoke_agent({"messages": [message.model_copy() for message in turn.inputs]})
        while state.get("__interrupt__"):
            state = self._invoke_agent(Command(resume=self._answer_interrupts()))

        last_message = state["messages"][-1]
        self._turn.answer = last_message.text if isinstance(last_message, AIMessage) else ""
        refusal = self._parse_block_info(last_message, decision_index)
        self._turn.intervention = refusal or self._find_edit(decision_index, "assistant")
        self._turn.input_intervention = self._find_edit(decision_index, "user")
        for step in self._steps:  # a refusal ended the turn before these steps
            self._register_calls(step)
        for call in self._calls.values():
            if not call.is_executed and not call.outcome.intervention:
                call.outcome.intervention = refusal or Intervention("blocked")
            call.outcome.is_observed = bool(self._find_decisions(call, "observed"))
        return self._turn

    def _invoke_agent(self, agent_input: Any) -> Any:
        options: dict[str, Any] = {"context": self._context, "durability": "exit"}
        if not self._is_async:
            return self._agent.invoke(agent_input, self._config, **options)
        coroutine = self._agent.ainvoke(agent_input, self._config, **options)
        with ThreadPoolExecutor(1) as executor:  # the caller may have a running event loop
            return executor.submit(copy_context().run, asyncio.run, coroutine).result()

    def _generate_reply(self, prompt: list[BaseMessage]) -> AIMessage:
        self._model.prompts.clear()
        for message in prompt:
            if isinstance(message, ToolMessage) and (call := self._calls.get(message.tool_call_id)):
                self._record_result(call, message)
        if (step := next(self._steps, None)) is None:
            return AIMessage("")
        # Provider blocks and `additional_kwargs` repeat the calls with their recorded ids.
        return AIMessage(step.reply.text, tool_calls=self._register_calls(step))

    def _register_calls(self, step: Step) -> list[ToolCall]:
        """Add the calls of `step` to the outcome, and return them with unique ids."""
        calls = []
        for index, call in enumerate(step.reply.tool_calls):
            call_id = f"call_{generate_id()}"
            outcome = ReplayedCall(call["id"], call["name"], call["args"])
            result = step.results.get(index) or ToolMessage("", tool_call_id=call_id)
            result = result.model_copy(update={"tool_call_id": call_id, "name": call["name"]})
            self._calls[call_id] = CallState(call_id, outcome, result, len(self._decisions))
            self._turn.calls.append(outcome)
            calls.append(ToolCall(name=call["name"], args=copy.deepcopy(call["args"]), id=call_id))
        return calls

    def _record_result(self, call: CallState, message: ToolMessage) -> None:
        outcome = call.outcome
        if outcome.result is not None:
            return
        outcome.result = message.text
        blocked = self._parse_block_info(message, call)
        if not (call.is_executed or outcome.intervention):  # middleware answered the call
            self._record_blocked_call(call, message)
        elif blocked:
            outcome.result_intervention = blocked
        else:
            for action, marker in _EDIT_MARKERS.items():
                if message.text.count(marker) > call.recorded_result.text.count(marker):
                    edits = self._find_decisions(call, action)
                    outcome.result_intervention = _create_intervention(action, edits[:1])
                    break

    def _record_blocked_call(self, call: CallState, response: Any) -> None:
        if not call.outcome.intervention:
            blocked = self._parse_block_info(response, call)
            stops = self._find_decisions(call, "stopped")
            call.outcome.intervention = blocked or _create_intervention("blocked", stops)

    def _answer_interrupts(self) -> dict[str, Any]:
        """Record the paused calls, and return a resume value that approves them."""
        resume_values = {}
        for task in self._agent.get_state(self._config).tasks:
            for interrupt in task.interrupts:
                request = interrupt.value
                if not (isinstance(request, Mapping) and "action_requests" in request):
                    raise AicebergError(
                        f"cannot resume the interrupt in {task.name}: it has no action_requests"
                    )
                for action in request["action_requests"]:
                    self._record_paused_call(action, task.name.partition(".")[0])
                resume_values[interrupt.id] = {
                    "decisions": [
                        {"type": "approve" if "approve" in c["allowed_decisions"] else "reject"}
                        for c in request["review_configs"]
                    ]
                }
        return resume_values

    def _record_paused_call(self, action: Mapping[str, Any], middleware_name: str) -> None:
        candidates = [
            call
            for call in self._calls.values()
            if call.outcome.name == action["name"]
            and not (call.is_executed or call.outcome.intervention)
        ]
        # Other middleware may have edited the arguments, so the name alone is the fallback.
        matches = [call for call in candidates if call.outcome.args == action["args"]]
        for call in (matches or candidates)[:1]:
            reviews = self._find_decisions(call, "review")
            call.outcome.intervention = (
                _create_intervention("paused", reviews)
                if reviews
                else Intervention("paused", middleware_name)
            )

    def _parse_block_info(self, message: Any, scope: CallState | int) -> Intervention | None:
        if not (info := getattr(message, "response_metadata", {}).get("aiceberg")):
            return None
        if info["outcome"] == "unavailable":
            raise AicebergError("a check was unavailable, so the replay has no valid result")
        hooks = (
            decision.hook
            for decision in self._find_decisions(scope, "stopped")
            if list(decision.signals) == list(info["signals"])
        )
        return Intervention(
            "blocked", next(hooks, None), tuple(info["signals"]), info.get("reason")
        )

    def _find_edit(self, decision_index: int, role: str) -> Intervention | None:
        for action in _EDIT_MARKERS:
            edits = self._find_decisions(decision_index, action)
            if edits := [edit for edit in edits if edit.role == role and not edit.tool]:
                return _create_intervention(action, edits)
        return None

    def _find_decisions(self, scope: CallState | int, action: str) -> list[Decision]:
        """Return the decisions with `action` about a call, or from an index of the list on."""
        if isinstance(scope, int):
            return [decision for decision in self._decisions[scope:] if decision.action == action]
        return [
            decision
            for decision in self._find_decisions(scope.decision_index, action)
            if decision.tool == scope.outcome.name and decision.tool_call_id in (None, scope.id)
        ]


def _create_intervention(
    action: Literal["paused", "blocked", "cut", "redacted"], decisions: Sequence[Decision]
) -> Intervention:
    if not decisions:
        return Intervention(action)
    signals = dict.fromkeys(signal for d in decisions for signal in d.causes or d.signals)
    return Intervention(action, decisions[0].hook, tuple(signals), decisions[0].reason)


def _requires_async(middleware: Middleware) -> bool:
    def overrides(method: str) -> bool:
        return getattr(type(middleware), method) is not getattr(AgentMiddleware, method)

    return any(overrides(f"a{point}") and not overrides(point) for point in _HOOK_POINTS)
