"""The hook between the agent and the user."""

from ..boundaries.final_answer import check_final_answer
from ..boundaries.model_call import call_model_buffered
from ..boundaries.node_update import NodeUpdate, build_node_update
from ..boundaries.tool_execution import call_tool_buffered
from ..context import AicebergContext
from ..runtime.agent_run import AgentRun
from ..runtime.subscriptions import Boundary
from .hook import Hook, OnFlag
from .middleware import Middleware, build_middleware


def output_gate(
    ctx: AicebergContext, *, on_flag: OnFlag = "block", refusal: str | None = None
) -> Middleware:
    """Return middleware that checks what the user receives, as `user_agt` output. List it second.

    Args:
        on_flag: `"block"` blocks a flagged answer, and `"observe"` only records it.
        refusal: The refusal's text. By default the context's.

    Raises:
        ConfigError: An argument is invalid.
    """
    hook = Hook("output_gate", ctx, refusal)
    hook.subscribe(Boundary.ANSWER, "user_agt", on_flag)

    # The end of the run is too late for a streaming client, so check each reply and result. Being
    # outermost, these wrappers also see the text that retry and emulator middleware write.
    hook.wrap_model_call(call_model_buffered)
    hook.wrap_tool_call(call_tool_buffered)

    @hook.after_agent
    async def check_answer(run: AgentRun) -> NodeUpdate:
        refusal = await check_final_answer(run)
        return await build_node_update(run, refusal, can_jump=False)

    return build_middleware(hook)
