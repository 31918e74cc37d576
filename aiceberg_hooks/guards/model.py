"""A chat model that checks its prompts and replies, for use outside an agent."""

from collections.abc import Sequence
from functools import partial
from typing import Any, override

from langchain.agents.middleware import ModelResponse
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from pydantic import Field

from ..boundaries.model_interceptor import bypass_interceptor
from ..boundaries.model_response import check_response, get_reply
from ..boundaries.prompt import check_prompt, check_summarization_prompt, mask_prompt
from ..boundaries.tool_definitions import prepare_definition_checks, select_offered_tools
from ..checking.scheduler import CloseReason
from ..compat.middleware import is_summarization
from ..context import AicebergContext
from ..core.concurrency import run_sync
from ..core.errors import Unavailable, Withheld
from ..hooks.hook import OnFlag
from ..hooks.presets import build_model_hook
from ..messages.replacements import Refusal, get_block_info, is_unavailable
from ..runtime.agent_run import AgentRun
from ..runtime.graph_turn import GraphTurn
from ..runtime.provenance_tracking import update_provenance
from ..runtime.subscriptions import SubscriptionRegistry
from .tool_node import find_guarded_tool_node
from .wrapped_runnable import ConfigPropagationMixin, invoke_without_callbacks


def guard_model(
    model: BaseChatModel | Runnable[Any, Any] | str,
    ctx: AicebergContext,
    *,
    on_flag: OnFlag = "block",
    refusal: str | None = None,
) -> BaseChatModel:
    """Return a chat model, for a graph or a chain, that checks its prompts and replies.

    Personal data is masked in the prompt and restored in the reply, which streams as one chunk.
    A blocked prompt or reply gives a refusal, or with `with_structured_output` raises `Withheld`.

    Args:
        model: A chat model, or a name for `init_chat_model`.
        on_flag: `"block"` blocks flagged content, and `"observe"` only records it.
        refusal: The refusal's text. By default the context's.

    Raises:
        ConfigError: An argument is invalid.
    """
    hook = build_model_hook(ctx, on_flag, refusal)
    model = init_chat_model(model) if isinstance(model, str) else model
    return _GuardedModel(model=model, hook=hook, profile=getattr(model, "profile", None))


class _GuardedModel(ConfigPropagationMixin, BaseChatModel):
    """The wrapper that `guard_model` returns."""

    model: Any
    hook: Any
    tools: Sequence[Any] = ()
    bind_arguments: dict[str, Any] = Field(default_factory=dict)
    cache: Any = False  # a hit would skip the checks; the wrapped model has its own cache

    @property
    @override
    def _llm_type(self) -> str:
        return str(getattr(self.model, "_llm_type", "guarded"))

    @override
    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        return getattr(self.model, "_get_ls_params", super()._get_ls_params)(stop, **kwargs)

    @override
    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> BaseChatModel:
        return self.model_copy(update={"tools": list(tools), "bind_arguments": kwargs})

    @override
    def with_structured_output(
        self, schema: Any, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[Any, Any]:
        with_raw = super().with_structured_output(schema, include_raw=True, **kwargs)
        unwrap = partial(_unwrap_structured_output, include_raw)
        return with_raw | RunnableLambda(unwrap, name="structured_output")

    @override
    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return run_sync(self._agenerate(messages, stop, run_manager, **kwargs))

    @override
    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        graph_turn = await GraphTurn.get_current(self.hook.ctx.state, messages)
        graph_turn.model_subscriptions = self.hook.subscriptions
        # Making the tool node's checks too saves its round trip, and applies its `on_flag`.
        node = find_guarded_tool_node(self.hook.ctx) if graph_turn.is_shared else None
        subscriptions = [*self.hook.subscriptions, *(node.subscriptions if node else ())]
        run = AgentRun(graph_turn.turn, SubscriptionRegistry(subscriptions), {"messages": messages})
        run.tools |= node.tools_by_name if node else {}
        is_summary = is_summarization(getattr(run_manager, "metadata", None))
        try:
            reply = await self._call_model(run, is_summary, {"stop": stop, **kwargs})
        finally:
            run.close_own_events(CloseReason.NO_OUTPUT)
        await graph_turn.finish_call()
        run.turn.raise_config_error()
        if is_summary and is_unavailable(get_block_info(reply)):
            # The summarizer would replace the whole history with the refusal.
            raise Unavailable("the history could not be checked, so it was not summarised")
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _call_model(
        self, run: AgentRun, is_summary: bool, kwargs: dict[str, Any]
    ) -> AIMessage:
        definitions = prepare_definition_checks(run, self.tools)
        if is_summary:
            checked = await check_summarization_prompt(run, run.messages)
        else:
            checked = await check_prompt(run, run.messages, {}, definitions.values())
        if isinstance(checked, Refusal):
            return run.make_refusal_message(checked)
        run.update_state({"messages": checked})  # so that a blocked message is not trusted
        await update_provenance(run)
        model = self.model
        if self.tools or self.bind_arguments:
            tools = select_offered_tools(run, self.tools, definitions)
            model = model.bind_tools(tools, **self.bind_arguments)
        with bypass_interceptor():
            reply = await invoke_without_callbacks(model, await mask_prompt(run, checked), kwargs)
        checked_reply = get_reply(await check_response(run, ModelResponse([reply])))
        assert checked_reply is not None
        # Only a guarded tool node skips a blocked call, so a blocked call to any other ends here.
        unguarded_ids = [call["id"] for call in reply.tool_calls if call["name"] not in run.tools]
        for record in [run.checkpoint.calls.pop(call_id, None) for call_id in unguarded_ids]:
            if record and record.block_info:
                refusal = Refusal(self.hook.subscriptions[0].refusal, record.block_info)
                return run.make_refusal_message(refusal)
        return checked_reply


def _unwrap_structured_output(include_raw: bool, result: dict[str, Any]) -> Any:
    if block_info := get_block_info(result["raw"]):
        error = Withheld(result["raw"].text, block_info)
        result = {**result, "parsed": None, "parsing_error": error}
    if include_raw:
        return result
    if result["parsing_error"]:
        raise result["parsing_error"]
    return result["parsed"]
