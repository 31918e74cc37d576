"""The `aiceberg.tool` audit record, which says whether a permitted call ran."""

import time
from typing import Any

from langchain_core.messages import ToolMessage

from ..audit.decision import Decision
from ..audit.recorder import AuditRecord
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ToolCall
from ..runtime.subscriptions import Boundary


def record_execution(run: AgentRun, call: ToolCall, outcome: Any, *, ran: bool) -> None:
    """Record whether `call` ran, unless the check of its `outcome` will show that it did."""
    has_text = isinstance(outcome, Exception) or (
        isinstance(outcome, ToolMessage) and outcome.text.strip()
    )
    if not (ran and has_text and run.subscriptions.is_checked(Boundary.TOOL_RESULT)):
        event = run.turn.create_event("", "agt_tool", side="output", role="tool")
        event.tool_name, event.tool_call_id = call["name"], call["id"]
        record = AuditRecord(Decision.from_event(event, ran=ran), time.time())
        run.scheduler.write_record_nowait(record)
