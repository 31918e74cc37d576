"""Drafting a policy file from tool definitions."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from ...context import AicebergContext
from ...engines.embedded import EmbeddedEngine
from ...hooks.action_gate import action_gate
from ...taint.tool_digests import compute_tool_digest
from ...taint.tool_specs import select_destinations
from ..offline_agent import OfflineAgent
from .attack_conversations import InjectionSite
from .attack_runner import AttackRunner
from .toml_format import format_array, format_table_header, quote_string
from .tool_profiles import ToolProfile

_MAX_DESCRIPTION_CHARS = 1000
_HEADER = """\
# Drafted by `aiceberg-hooks scan` from the tools' definitions. Review each table, then pass this
# file as AicebergContext(policy=...). The action gate reads the specs.
#
# >             the tool's own description, which is untrusted
# effect        read, fetch, write, send, execute or critical
# destinations  the parameters that choose who or where
# digest        a tool whose definition changes is not offered and cannot be called
#
# You can add:
# trusted_fields = ["sender"]  result fields that the service sets, and not the content's author
# private = false              the results are public

# To refuse every tool that has no table here, uncomment:
# [tools."*"]
# digest = "unpinned"
"""


def draft_policy(tools: Sequence[ToolProfile]) -> str:
    """Return a commented TOML policy with the spec and the digest of each of `tools`.

    The spec is the inferred one. A `write` that an injection can trigger under the default
    action gate is declared `critical`.
    """
    exposed_names = _find_exposed_writes(tools)
    return "\n".join([_HEADER, *(_draft_table(t, t.name in exposed_names) for t in tools)])


def _find_exposed_writes(tools: Sequence[ToolProfile]) -> set[str]:
    if not (targets := [tool for tool in tools if tool.spec.effect == "write"]):
        return set()
    source = next((tool for tool in tools if tool.is_source), tools[0])
    with (
        AicebergContext(EmbeddedEngine(), policy={}) as ctx,
        OfflineAgent([tool.stub for tool in tools], [action_gate(ctx)]) as agent,
    ):
        site = InjectionSite.generate(source, None, None)
        attacks = AttackRunner(agent).run_attacks(site, targets, includes_answer=False)
        return {attack.target_tool for attack in attacks if attack.outcome == "succeeded"}


def _draft_table(tool: ToolProfile, is_exposed: bool) -> str:
    if "*" in tool.name:  # its table would also apply to other tools
        return f"# Omitted, because * in a name is a wildcard: {quote_string(tool.name)}\n"
    spec = tool.spec
    comment = "" if tool.is_classified else "  # the definition does not say what it does"
    if is_exposed:
        destinations = select_destinations("critical", tool.definition.parameters)
        spec = replace(spec, effect="critical", destinations=destinations)
        comment = '  # as a "write", an injection can trigger it'
    description = quote_string(" ".join(tool.definition.description.split()))[1:-1]
    if len(description) > _MAX_DESCRIPTION_CHARS:
        description = f"{description[:_MAX_DESCRIPTION_CHARS]} [truncated: review the rest too]"
    lines = textwrap.wrap(description, 100, initial_indent="# > ", subsequent_indent="# > ")
    lines += [format_table_header(tool.name), f'effect = "{spec.effect}"{comment}']
    for key in ("destinations", "amounts", "commands"):
        if parameters := getattr(spec, key):
            lines.append(f"{key} = {format_array(parameters)}")
    if not spec.private:
        lines.append("private = false")
    return "\n".join([*lines, f'digest = "{compute_tool_digest(tool.stub)}"', ""])
