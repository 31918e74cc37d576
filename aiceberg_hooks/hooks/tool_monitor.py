"""The hook between the agent and its tools, in both directions."""

from collections.abc import Iterable, Mapping

from ..boundaries.human_review import review_flagged_calls
from ..boundaries.model_call import CallModel, Request
from ..boundaries.model_response import Response, check_response
from ..boundaries.tool_execution import call_tool_buffered
from ..context import AicebergContext
from ..core.errors import require_names
from ..runtime.agent_run import AgentRun
from ..runtime.subscriptions import Boundary
from .hook import Hook, OnCallFlag
from .middleware import Middleware, build_middleware


def tool_monitor(
    ctx: AicebergContext,
    *,
    on_flag: OnCallFlag | Mapping[str, OnCallFlag] = "block",
    memory_tools: Iterable[str] = (),
    agent_tools: Iterable[str] = (),
) -> Middleware:
    """Return middleware that checks each tool call and result, as `agt_tool` events.

    List it after other middleware. The model gets an error for a blocked call or result, and the
    run continues.

    Args:
        on_flag: `"block"`, `"observe"` or `"review"`, or one of them for each tool name with
            `"*"` for the rest. It also applies to the engine's flags on those tools under
            other hooks. `"review"` needs a checkpointer.
        memory_tools: Names of tools to report as `agt_mem`.
        agent_tools: Names of tools that call another agent, to report as `agt_agt`.

    Raises:
        ConfigError: An argument is invalid.
    """
    choices = dict(on_flag) if isinstance(on_flag, Mapping) else {"*": on_flag}
    if choices.get("*") == "block":  # the default must not override the other hooks' `on_flag`
        del choices["*"]
    types = {
        **dict.fromkeys(require_names("agent_tools=", agent_tools), "agt_agt"),
        **dict.fromkeys(require_names("memory_tools=", memory_tools), "agt_mem"),
    }
    hook = Hook("tool_monitor", ctx)
    hook.subscribe(  # `"block"` is for the tools that `choices` does not cover
        Boundary.TOOL_CALL, "agt_tool", "block", on_flag_by_tool=choices, type_by_tool=types
    )
    hook.subscribe(Boundary.TOOL_RESULT, "agt_tool", "block", type_by_tool=types)

    @hook.wrap_model_call
    async def check_proposed_calls(
        run: AgentRun, request: Request, call_model: CallModel
    ) -> Response:
        """Check the calls before they enter state."""
        if any(map(run.subscriptions.is_checked, (Boundary.REPLY, Boundary.ANSWER))):
            # That hook calls `check_response`, which makes this hook's checks in the same batch.
            return await call_model(request)
        return await check_response(run, await call_model(request))

    if "review" in choices.values():
        hook.after_model(review_flagged_calls)
    hook.wrap_tool_call(call_tool_buffered)
    return build_middleware(hook)
