"""The return value of a hook that runs as a node of the graph."""

from typing import Any

from ..messages.replacements import Refusal
from ..runtime.agent_run import AgentRun
from ..runtime.stream_buffer import StreamBuffer

type NodeUpdate = dict[str, Any] | None


async def build_node_update(
    run: AgentRun, refusal: Refusal | None = None, *, can_jump: bool = True
) -> NodeUpdate:
    """Return the pending changes to state. With a `refusal`, the update also ends the run."""
    message = refusal and run.make_refusal_message(refusal)
    update = run.take_update()
    if message:
        await StreamBuffer(run).emit_message(message)
        update["messages"] = [*update.get("messages", ()), message]
        update |= {"jump_to": "end"} if can_jump else {}
        if run.state.get("structured_response") is not None:
            update["structured_response"] = None
    return update or None
