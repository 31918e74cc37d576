"""The last check before any model that is called during a guarded agent's run.

It covers what middleware listed after our hooks adds to a prompt, and the models that middleware
calls itself, such as a summarizer's. It leaves alone the models that a tool calls.
"""

import operator
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from typing import Any
from xml.sax.saxutils import escape

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, is_data_content_block
from langchain_core.outputs import ChatGeneration, LLMResult

from ..compat.middleware import SOURCE_KEY, is_summarization
from ..compat.patches import Interceptor
from ..core.concurrency import resolve
from ..core.errors import Unavailable, Withheld
from ..messages.replacements import Refusal, is_unavailable
from ..messages.roles import mark_author
from ..messages.text import extract_text, map_text
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import select_refusal, select_unchecked
from ..runtime.pipeline import run_checks
from ..runtime.subscriptions import Boundary
from .history import check_history, get_model_view
from .middleware_additions import (
    find_changed_messages,
    get_original_prompt,
    prepare_changed_message,
    track_additions,
)
from .model_call import current_model_call
from .prompt import (
    check_summarization_prompt,
    mask_prompt,
    prepare_uncached_checks,
    run_message_checks,
)
from .stream_handlers import ModelCallAborted
from .tool_definitions import get_tool_name, prepare_definition_checks, select_offered_tools
from .tool_execution import is_inside_tool

_bypassed_run: ContextVar[AgentRun | None] = ContextVar("aiceberg_bypassed_run", default=None)


def bypass_interceptor() -> AbstractContextManager[Any]:
    """Do not intercept this run's model calls in the block, whose prompts have been checked."""
    return _bypassed_run.set(AgentRun.get_current())


def get_model_interceptor() -> Interceptor | None:
    """Return an interceptor if the caller is a guarded agent or its middleware."""
    if not (run := AgentRun.get_current()) or _bypassed_run.get() is run:
        return None
    if run.scheduler.is_monitor_mode or is_inside_tool(run):
        return None
    return partial(_intercept_call, run)


async def _intercept_call(
    run: AgentRun, model: Any, call_model: Callable[..., Any], prompt: Any, options: dict[str, Any]
) -> Any:
    if isinstance(model, BaseChatModel):
        return await _intercept_chat_model(run, call_model, prompt, options)
    state = await _check_decision_state(run, prompt["state"])
    with bypass_interceptor():
        return await resolve(call_model({**prompt, "state": state}, **options))


async def _check_decision_state(run: AgentRun, state: Any) -> Any:
    """Check a decision model's state, which holds messages and other text at any depth."""
    leaves: list[BaseMessage] = []

    def collect_leaf(leaf: Any) -> None:
        # Text outside a message was written by middleware, so it gets the role `context`.
        leaves.append(mark_author(HumanMessage(leaf), "context") if isinstance(leaf, str) else leaf)

    _map_leaves(state, collect_leaf)
    checked = await _check_messages(run, leaves, {SOURCE_KEY: "decision"})
    if isinstance(checked, Refusal):
        raise _make_error(run, checked)
    results = iter(checked)
    return _map_leaves(
        state, lambda old: next(results).text if isinstance(old, str) else next(results)
    )


def _map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to each message and string in `value`, except in media blocks."""
    if isinstance(value, BaseMessage | str):
        return function(value)
    if isinstance(value, Mapping) and not is_data_content_block(dict(value)):
        return {key: _map_leaves(item, function) for key, item in value.items()}
    return (
        [_map_leaves(item, function) for item in value]
        if isinstance(value, list | tuple)
        else value
    )


async def _intercept_chat_model(
    run: AgentRun,
    generate: Callable[..., Any],
    prompts: list[list[BaseMessage]],
    options: dict[str, Any],
) -> LLMResult:
    checked_prompts = []
    for messages in prompts:
        checked = await _check_messages(run, messages, options.get("metadata") or {})
        if isinstance(checked, Refusal):
            raise _make_error(run, checked)
        checked_prompts.append(checked)
    if isinstance(options.get("tools"), list):
        options = {**options, "tools": await _check_added_tools(run, options["tools"])}
    with bypass_interceptor():  # one model may delegate to another
        result: LLMResult = await resolve(generate(checked_prompts, **options))
    # Restore now, because an agent validates structured output before any hook sees it.
    if run.turn.pseudonymizer:
        restore = partial(_restore_generation, run)
        result.generations = [list(map(restore, candidates)) for candidates in result.generations]
    return result


async def _check_messages(
    run: AgentRun, messages: list[BaseMessage], metadata: Mapping[str, Any]
) -> list[BaseMessage] | Refusal:
    sent = run.sent_prompt
    if len(messages) == len(sent) and all(map(operator.is_, messages, sent, strict=True)):
        return messages
    if current_model_call.get() is run and SOURCE_KEY not in metadata:
        track_additions(run, messages, sent)
    if run.checked_history is None and (refusal := await check_history(run)):
        return refusal  # the caller ran before all of our hooks
    messages = _replace_quoted_history(run, messages)
    if is_summarization(metadata):
        checked = await check_summarization_prompt(run, messages)
    else:
        sent_ids, checks = set(map(id, sent)), prepare_uncached_checks(run, messages)
        checks = {i: check for i, check in checks.items() if id(check.message) not in sent_ids}
        for i, texts in find_changed_messages(messages, sent or get_original_prompt(run)).items():
            checks[i] = prepare_changed_message(run, messages[i], texts)
        checked = await run_message_checks(run, messages, checks)
    return checked if isinstance(checked, Refusal) else await mask_prompt(run, checked)


def _replace_quoted_history(run: AgentRun, messages: list[BaseMessage]) -> list[BaseMessage]:
    """Replace quotes of blocked or edited messages, which middleware can read from state."""
    if not (run.checkpoint.blocked_messages or run.update.messages):
        return messages
    replacements = {
        encode(extract_text(old)): encode(extract_text(new))
        for old, new in zip(run.messages, get_model_view(run, run.messages), strict=True)
        if old.content != new.content and extract_text(old).strip()
        for encode in (str, escape)
    }

    def replace_quotes(text: str) -> str:
        for old, new in replacements.items():
            text = text.replace(old, new)
        return text

    state_ids = {message.id for message in run.messages}
    view = get_model_view(run, messages)
    return [m if m.id in state_ids else map_text(m, replace_quotes) for m in view]


async def _check_added_tools(run: AgentRun, tools: list[Any]) -> list[Any]:
    """Return `tools`, after checking those that were added since our hooks saw the request."""
    named = (tool for tool in tools if isinstance(tool, dict) and get_tool_name(tool))
    added = [tool for tool in named if not run.has_passed(Boundary.PROMPT, get_tool_name(tool))]
    definitions = prepare_definition_checks(run, added)
    await run_checks(run, list(definitions.values()))
    if refusal := select_refusal(select_unchecked(definitions.values())):
        raise _make_error(run, refusal)
    return list(select_offered_tools(run, tools, definitions))


def _restore_generation(run: AgentRun, generation: Any) -> Any:
    if not isinstance(generation, ChatGeneration):
        return generation
    message = run.turn.pseudonymizer.restore_values(generation.message, run)
    # A new object, because a cache may hold the old one.
    return ChatGeneration(message=message, generation_info=generation.generation_info)


def _make_error(run: AgentRun, refusal: Refusal) -> Exception:
    """Return an exception that our model wrapper turns into a refusal, or else a public one."""
    if current_model_call.get() is run:
        return ModelCallAborted(refusal)
    run.turn.raise_config_error()
    if is_unavailable(refusal.block_info):
        return Unavailable("a prompt could not be checked, so its model was not called")
    return Withheld("a prompt was withheld from a middleware's model", refusal.block_info)
