"""The hook between the agent and its model, in both directions."""

from ..boundaries.model_call import CallModel, Request, call_model_buffered, check_request
from ..boundaries.model_response import Response, make_refusal_response
from ..context import AicebergContext
from ..messages.replacements import Refusal
from ..runtime.agent_run import AgentRun
from ..runtime.subscriptions import Boundary
from .hook import Hook, OnFlag
from .middleware import Middleware, build_middleware


def model_monitor(
    ctx: AicebergContext, *, on_flag: OnFlag = "block", refusal: str | None = None
) -> Middleware:
    """Return middleware that checks each prompt and reply, as `agt_llm` events.

    List it after other middleware. It also replaces personal data with placeholders in the
    prompt, and restores it in the reply.

    Args:
        on_flag: `"block"` blocks flagged content, and `"observe"` only records it.
        refusal: The refusal's text. By default the context's.

    Raises:
        ConfigError: An argument is invalid.
    """
    hook = Hook("model_monitor", ctx, refusal)
    hook.subscribe(Boundary.PROMPT, "agt_llm", on_flag, masks_values=True)
    hook.subscribe(Boundary.REPLY, "agt_llm", on_flag)

    @hook.wrap_model_call
    async def check_prompt_and_reply(
        run: AgentRun, request: Request, call_model: CallModel
    ) -> Response:
        checked = await check_request(run, request)
        if isinstance(checked, Refusal):
            return make_refusal_response(run, checked)
        return await call_model_buffered(run, checked, call_model)

    return build_middleware(hook)
