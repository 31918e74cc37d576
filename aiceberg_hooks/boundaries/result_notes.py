"""The note that holds a tool's result during its check, so that a resume does not run it again."""

from typing import Any

from langchain_core.messages import ToolMessage

from ..core.cache import compute_digest
from ..core.concurrency import run_in_thread, run_shielded
from ..core.policy import PolicyTarget
from ..messages.tool_output import ToolOutput
from ..runtime.agent_run import AgentRun
from ..runtime.checkpoint_notes import log_note_errors, read_note, write_note
from ..runtime.content_item import ToolCall
from ..runtime.private_values import PrivateValueFinder

_CHECKS_PER_RESULT = 4  # at most, so a result costs this many times its length to check


async def save_result(run: AgentRun, call: ToolCall, result: Any) -> bool:
    """Store `result` if its check could be interrupted. Returns whether it may be stored."""
    if not _can_be_interrupted(run, result):
        return False

    async def redact_and_write() -> None:
        with log_note_errors():
            redacted = await run_in_thread(_redact_result, run, call, result)
            await write_note(_get_note_name(call, run.step_id), redacted)

    await run_shielded(redact_and_write())
    return True


async def read_result(call: ToolCall, reply_id: str | None) -> Any:
    """Return the stored result of `call` in the reply `reply_id`, or None."""
    return await read_note(_get_note_name(call, reply_id))


async def delete_result(call: ToolCall, reply_id: str | None) -> None:
    await write_note(_get_note_name(call, reply_id), None)


def _get_note_name(call: ToolCall, reply_id: str | None) -> str:
    return f"result/{compute_digest(call['id'], reply_id or '').hex()}"


def _can_be_interrupted(run: AgentRun, result: Any) -> bool:
    """Return whether the check of `result` waits, and the run could be resumed afterwards."""
    if not run.turn.can_resume or run.scheduler.is_monitor_mode:
        return False
    if run.scheduler.rules or not isinstance(result, ToolMessage) or result.artifact is not None:
        return True
    char_count = _CHECKS_PER_RESULT * len(str(result.content))
    return not run.scheduler.can_run_inline(run.turn.evaluator, char_count)


def _redact_result(run: AgentRun, call: ToolCall, result: Any) -> Any:
    """Redact the messages in `result`, because a database keeps deleted rows in its log."""
    finder = PrivateValueFinder(run.context_state, run.turn.evaluator)
    output, target = ToolOutput(result, run.state), PolicyTarget("tool", call["name"])
    return output.replace_messages([finder.redact_value(m, target) for m in output.messages])
