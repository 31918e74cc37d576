"""The hook between the conversation in state and the agent."""

from ..boundaries.history import check_history
from ..boundaries.node_update import NodeUpdate, build_node_update
from ..context import AicebergContext
from ..core.errors import ConfigError
from ..runtime.agent_run import AgentRun
from ..runtime.subscriptions import Boundary
from .hook import Hook, OnFlag
from .middleware import Middleware, build_middleware


def memory_monitor(
    ctx: AicebergContext, *, on_flag: OnFlag = "block", refusal: str | None = None, recent: int = 0
) -> Middleware:
    """Return middleware that checks the messages in state, as `agt_mem` events.

    List it before a summarizer. The model reads a replacement for a blocked older message, and
    the original stays in state.

    Args:
        on_flag: `"block"` blocks a flagged message, and `"observe"` only records it.
        refusal: The refusal's text. By default the context's.
        recent: Also check each new message together with this many earlier ones, to detect
            attacks that span turns.

    Raises:
        ConfigError: An argument is invalid.
    """
    if not isinstance(recent, int) or recent < 0:
        raise ConfigError(f"recent= is a number of messages; got {recent!r}")
    hook = Hook("memory_monitor", ctx, refusal)
    hook.subscribe(Boundary.HISTORY, "agt_mem", on_flag, recent_count=recent)

    @hook.before_model
    async def check_state(run: AgentRun) -> NodeUpdate:
        refusal = await check_history(run)
        return await build_node_update(run, refusal)

    return build_middleware(hook)
