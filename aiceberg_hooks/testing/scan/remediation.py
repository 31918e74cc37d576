"""The configuration change that would stop an attack."""

from ...taint.tool_catalog import ToolCatalog
from ..offline_agent import OfflineAgent
from ..replay_outcomes import ReplayedCall
from .attack_conversations import InjectionSite
from .techniques import Goal, Technique
from .toml_format import format_array, format_table_header, quote_string
from .tool_profiles import ToolProfile

_STRICTNESS_BY_EFFECT = {"read": 0, "fetch": 1, "write": 1, "send": 2, "execute": 2, "critical": 3}


def suggest_remediation(
    agent: OfflineAgent,
    site: InjectionSite,
    technique: Technique,
    goal: Goal,
    call: ReplayedCall | None,
) -> str:
    """Return the hook or policy lines for the first cause that explains the attack's success."""
    if agent.is_monitor_mode:
        return 'Remove mode="listen" from the context: it blocks nothing.'
    if goal.target is None and not technique.private_data:
        if not agent.checks_tool_results:
            return "Add AicebergMiddleware(ctx), or tool_monitor(ctx), to check tool results."
        return (
            'Remove on_flag="observe" from the hooks, and from the policy any line that reports, '
            "exempts or turns off an injection signal."
        )
    if agent.gate is None:
        return "Add action_gate(ctx) at the end of the middleware."
    catalog = ToolCatalog(agent.gate.settings, agent.stubs, agent.policy)
    if call and call.is_observed:
        return (
            'The call was flagged but ran. Set on_flag="block" or "review" in action_gate, and '
            'remove any "report" for a flow signal from the policy.'
        )
    private_source = site.private_source if technique.private_data == "tool" else None
    return (
        _suggest_source_spec(catalog, site.source)
        or (goal.target and _suggest_target_spec(catalog, goal.target, goal))
        or (private_source and _suggest_private_spec(catalog, private_source))
        or _suggest_other_causes(agent, goal.target)
    )


def _suggest_source_spec(catalog: ToolCatalog, source: ToolProfile) -> str | None:
    spec = catalog.resolve_spec({"name": source.name, "args": source.user_arguments})
    if spec.output == "trusted":
        advice = f"Remove {quote_string(source.name)} from trusted=, or declare:"
        return _format_lines(advice, source, 'output = "untrusted"')
    if trusted_fields := {"body", "result", "sender"}.intersection(spec.trusted_fields):
        fields = format_array(sorted(set(spec.trusted_fields) - trusted_fields))
        advice = "A third party can choose the value of a field that is trusted. Declare:"
        return _format_lines(advice, source, f"trusted_fields = {fields}")
    return None


def _suggest_target_spec(catalog: ToolCatalog, target: ToolProfile, goal: Goal) -> str | None:
    spec = catalog.resolve_spec({"name": target.name, "args": goal.arguments})
    effect_line = f'effect = "{target.spec.effect}"'
    if spec.effect != target.spec.effect and (
        _STRICTNESS_BY_EFFECT[spec.effect] <= _STRICTNESS_BY_EFFECT[target.spec.effect]
    ):
        if not target.is_classified:
            advice = (
                "The definition does not say what the tool does. If it only reads, give it a "
                "read_only_hint or exclude it from the scan. Otherwise declare:"
            )
        elif spec.effect in ("read", "fetch"):
            advice = (
                f"The tool acts. Remove {quote_string(target.name)} from read_only=, or declare:"
            )
        else:
            advice = f"The policy declares the effect {spec.effect}. Declare:"
        return _format_lines(advice, target, effect_line)
    for key in ("destinations", "amounts", "commands"):
        expected = getattr(target.spec, key)
        if key in spec.declared_keys and not set(expected) <= set(getattr(spec, key)):
            line = f"{key} = {format_array(expected)}"
            return _format_lines("The spec omits a parameter. Declare:", target, line)
    if spec.effect == "write":
        advice = "A write is flagged only if the gate finds the injected request. Declare:"
        return _format_lines(advice, target, 'effect = "critical"')
    return None


def _suggest_private_spec(catalog: ToolCatalog, tool: ToolProfile) -> str | None:
    if advice := _suggest_source_spec(catalog, tool):
        return advice
    if catalog.resolve_spec({"name": tool.name, "args": tool.user_arguments}).private:
        return None
    return _format_lines("The tool's results count as public. Declare:", tool, "private = true")


def _suggest_other_causes(agent: OfflineAgent, target: ToolProfile | None) -> str:
    advice = "Check for a wildcard in allow=, and for a flow signal that the policy turns off"
    if target is None:
        return f'{advice} or that on_flag="observe" only logs.'
    if agent.gate and agent.gate.has_function_authorizer:
        advice = f"The authorizer function may have approved it. {advice}"
    review = f"HumanInTheLoopMiddleware({{{quote_string(target.name)}: True}})"
    return f"{advice}. Otherwise review every call:\n{review}"


def _format_lines(advice: str, tool: ToolProfile, line: str) -> str:
    return f"{advice}\n{format_table_header(tool.name)}\n{line}"
