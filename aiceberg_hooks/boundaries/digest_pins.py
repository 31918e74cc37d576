"""Digest pins. A tool whose definition differs from the policy's `digest` is blocked."""

import logging
from typing import Any

from langchain_core.tools import BaseTool

from ..audit.log import log_event
from ..runtime.agent_run import AgentRun
from ..runtime.subscriptions import Boundary
from ..taint.tool_digests import compute_tool_digest


def verify_digest(run: AgentRun, tool_name: str | None, tool: Any = None) -> bool:
    """Return whether a tool may be used. If not, add `tool_name` to `run.blocked_tool_names`.

    A mismatch is logged once in each run. In listen mode it is only logged.

    Args:
        tool: By default the run's tool of that name. So is a definition that was converted for a
            provider, because it has lost its annotations.
    """
    if not isinstance(tool, BaseTool):
        tool = run.tools.get(tool_name or "")
    if not (run.policy.tool_specs and isinstance(tool, BaseTool)):
        return True
    key = (Boundary.PROMPT, ("digest", id(tool)))
    if key not in run.passed:
        run.passed[key] = tool, _matches_pin(run, tool)  # the reference keeps the id unique
    if run.passed[key][1] or run.scheduler.is_monitor_mode:
        return True
    run.blocked_tool_names.add(tool_name)
    return False


def _matches_pin(run: AgentRun, tool: BaseTool) -> bool:
    # The exact table has priority, and looking it up avoids matching every other table.
    pinned_digest = run.policy.tool_specs.get(tool.name, {}).get("digest")
    pinned_digest = pinned_digest or run.policy.get_spec_declaration(tool.name).get("digest")
    if pinned_digest is None or pinned_digest == (digest := compute_tool_digest(tool)):
        return True
    message = (
        "the definition does not match the pinned digest. To pin it again, review the definition "
        f'and set digest = "{digest}" for this tool in the policy'
    )
    log_event(logging.ERROR, "aiceberg.tool_changed", tool=tool.name, message=message)
    return False
