"""The hook between the user and the agent."""

from ..boundaries.dangling_tool_calls import queue_inserted_results, repair_dangling_tool_calls
from ..boundaries.history import check_user_input
from ..boundaries.node_update import NodeUpdate, build_node_update
from ..context import AicebergContext
from ..runtime.agent_run import AgentRun
from ..runtime.subscriptions import Boundary
from .hook import Hook, OnFlag
from .middleware import Middleware, build_middleware


def input_gate(
    ctx: AicebergContext, *, on_flag: OnFlag = "block", refusal: str | None = None
) -> Middleware:
    """Return middleware that checks the user's input, as `user_agt` events. List it first.

    A blocked message is replaced in state, and the run ends with a refusal. Tool calls that an
    earlier turn left without a result get one, so that providers accept the thread.

    Args:
        on_flag: `"block"` blocks a flagged message, and `"observe"` only records it.
        refusal: The refusal's text. By default the context's.

    Raises:
        ConfigError: An argument is invalid.
    """
    hook = Hook("input_gate", ctx, refusal)
    hook.subscribe(Boundary.USER_INPUT, "user_agt", on_flag)

    @hook.before_agent
    async def check_input(run: AgentRun) -> NodeUpdate:
        messages = await repair_dangling_tool_calls(run)
        refusal = await check_user_input(run, messages)
        queue_inserted_results(run, messages)
        return await build_node_update(run, refusal)

    return build_middleware(hook)
