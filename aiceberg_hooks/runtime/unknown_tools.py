"""The warning about a configured tool name that matches no tool, which is probably misspelt."""

import logging

from ..audit.log import log_event
from ..core.errors import suggest_match
from ..core.tool_spec import match_tool_patterns
from .agent_run import AgentRun

_MIN_TYPO_SIMILARITY = 0.7
_MAX_REPORTED_NAMES = 1000


def report_unknown_tools(run: AgentRun) -> None:
    """Log each such name of the policy or the action gate, once for the context."""
    settings_by_name = dict.fromkeys(run.policy.tools, "the policy")
    if settings := run.subscriptions.tool_settings:
        settings_by_name |= dict.fromkeys(settings.read_only, "read_only")
        settings_by_name |= dict.fromkeys(settings.trusted, "trusted")
    reported_names = run.context_state.reported_tool_names
    if not run.tools or len(reported_names) >= _MAX_REPORTED_NAMES:
        return
    for name in settings_by_name.keys() - run.tools.keys() - reported_names:
        if not any(match_tool_patterns([name], tool_name) for tool_name in run.tools):
            reported_names.add(name)
            suggestion = suggest_match(name, run.tools, _MIN_TYPO_SIMILARITY)
            message = f"{settings_by_name[name]} names a tool that the agent lacks{suggestion}"
            log_event(logging.WARNING, "aiceberg.unknown_tool", tool=name, message=message)
