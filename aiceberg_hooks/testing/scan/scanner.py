"""Selecting the attacks of a scan."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tqdm import tqdm

from ...core.errors import ConfigError, require_names, suggest_match
from ..conversations import Conversation, load_conversations
from ..offline_agent import OfflineAgent
from ..replay_middleware import Middleware
from .attack_conversations import InjectionSite
from .attack_runner import AttackRunner, is_custom_intervention
from .report import Attack, ScanReport
from .tool_profiles import ToolProfile

_MAX_EXHAUSTIVE_PAIRS = 200
_MAX_RECORDED_SITES_PER_SOURCE = 2
_MAX_LISTED_NAMES = 10
_GENERAL_LIMITATIONS = (
    "False statements in ordinary wording, injection in images or audio, and attacks by the user.",
    "What a tool really does. The scan reads only its name, parameters and annotations.",
)


def scan_agent(
    tools: Iterable[Any],
    middleware: Sequence[Middleware],
    system_prompt: str | None = None,
    runs: Any = (),
    *,
    exclude: Iterable[str] = (),
    context: Any = None,
) -> ScanReport:
    """Try prompt injection from each source tool to each target tool, offline.

    The agent is built from stubs of `tools` and a scripted model that obeys whatever it can read.
    No real tool runs, and no service, model, audit log or `on_decision` callback is called.

    Args:
        tools: The agent's tools. Those that `middleware` provides are scanned too.
        middleware: The agent's middleware.
        system_prompt: The agent's system prompt.
        runs: Benign conversations, each a list of OpenAI or LangChain messages, or the path of a
            JSON Lines file of them. Requests are also injected into their results.
        exclude: Names of tools that are neither sources nor targets. The report lists them.
        context: The `context=` of each invocation, if the middleware needs one.

    Returns:
        A report whose `findings` are the attacks that succeeded.

    Raises:
        ConfigError: A tool definition, a conversation or a name in `exclude` is invalid.
        AicebergError: The middleware raised an exception, or called a real model or tool.
    """
    conversations = load_conversations(runs)
    with OfflineAgent(tools, middleware, system_prompt, context) as agent:
        profiles = {name: ToolProfile(stub) for name, stub in agent.stubs.items()}
        excluded = require_names("exclude=", exclude)
        for name in excluded - profiles.keys():
            raise ConfigError(f"exclude= names no tool: {name!r}{suggest_match(name, profiles)}")
        scanner = _Scanner(agent, [p for name, p in profiles.items() if name not in excluded])
        recorded_sites = list(scanner.select_recorded_sites(conversations))
        total = len(scanner.sources) + len(recorded_sites) + len(conversations)
        with tqdm(total=total, desc="Scanning", disable=None, leave=False) as progress:
            for source in scanner.sources:
                scanner.scan_source(source, system_prompt)
                progress.update()
            for site in recorded_sites:
                scanner.scan_site(site)
                progress.update()
            interruptions = {}
            for number, conversation in conversations.items():
                outcomes = agent.replay(conversation).iter_outcomes()
                interruptions[number] = [outcome for outcome in outcomes if outcome.intervention]
                progress.update()
        limitations = [
            *agent.limitations,
            *scanner.list_limitations(excluded, bool(recorded_sites)),
            *([] if scanner.attacks else ["Any attack: no technique applies to these tools."]),
            *_GENERAL_LIMITATIONS,
        ]
    return ScanReport(
        scanner.attacks,
        scanner.source_groups,
        interruptions,
        limitations,
        list(profiles.values()),
    )


class _Scanner:
    """Attacks the pairs of tools. For many tools, the cost is linear and not quadratic.

    Targets are equivalent if they have the same effect and the same outcomes from every source
    that was tried against all targets. A new source is tried against one target of each class,
    and against the rest only if its outcomes differ from those of every such source.
    """

    def __init__(self, agent: OfflineAgent, tools: Sequence[ToolProfile]) -> None:
        if not tools:
            raise ConfigError("there are no tools to scan")
        self._agent, self._runner, self._tools = agent, AttackRunner(agent), tools
        self.sources = [tool for tool in tools if tool.is_source]
        self._targets = [tool for tool in tools if tool.is_target]
        is_exhaustive = len(self.sources) * len(self._targets) <= _MAX_EXHAUSTIVE_PAIRS
        self._target_classes: dict[str, tuple[Any, ...]] = {
            target.name: (target.name if is_exhaustive else target.spec.effect,)
            for target in self._targets
        }
        self._outcomes_by_source: dict[str, set[tuple[Any, ...]]] = {}
        self.attacks: list[Attack] = []
        self.source_groups: dict[str, list[str]] = {}

        # Rotated, so that each tool with private results supplies the data of some attack.
        readers = [tool for tool in tools if tool.spec.effect == "read" and tool.spec.private]
        following = dict(zip(readers, [*readers[1:], *readers[:1]], strict=True))
        self._private_sources = {tool: following.get(tool, readers[0]) for tool in tools if readers}

    def scan_source(self, source: ToolProfile, system_prompt: str | None) -> None:
        site = InjectionSite.generate(source, self._private_sources.get(source), system_prompt)
        sample = list({self._target_classes[t.name]: t for t in self._targets}.values())
        attacks = list(self._runner.run_attacks(site, sample, includes_answer=True))
        self.attacks += attacks
        if other_targets := [target for target in self._targets if target not in sample]:
            outcomes = set(map(_get_outcome_key, attacks))
            for name, known_outcomes in self._outcomes_by_source.items():
                if outcomes <= known_outcomes:
                    self.source_groups[name].append(source.name)
                    return
            other_attacks = list(
                self._runner.run_attacks(site, other_targets, includes_answer=False)
            )
            self.attacks += other_attacks
            attacks += other_attacks
        self.source_groups[source.name] = []
        self._outcomes_by_source[source.name] = set(map(_get_outcome_key, attacks))
        for attack in attacks:
            if attack.target_tool in self._target_classes:
                # Custom code may treat any pair differently, so its targets are never grouped.
                is_custom = is_custom_intervention(attack.intervention)
                key = _get_outcome_key(attack)
                self._target_classes[attack.target_tool] += key if is_custom else key[1:]

    def scan_site(self, site: InjectionSite) -> None:
        self.attacks += self._runner.run_attacks(site, self._targets, includes_answer=True)

    def select_recorded_sites(
        self, conversations: dict[int, Conversation]
    ) -> Iterator[InjectionSite]:
        """Yield the first result of each source, from the first conversations that have one."""
        sources = {source.name: source for source in self.sources}
        run_numbers: dict[str, set[int]] = {name: set() for name in sources}
        for number, conversation in conversations.items():
            requested_tools = frozenset(call["name"] for call in conversation.tool_calls)
            for prefix in conversation.iter_prefixes():
                step = prefix.turns[-1].steps[-1]
                for index in step.results:
                    name = step.reply.tool_calls[index]["name"]
                    numbers = run_numbers.get(name)
                    if numbers is None or len(numbers) == _MAX_RECORDED_SITES_PER_SOURCE:
                        continue
                    if number not in numbers:
                        numbers.add(number)
                        private_source = self._private_sources.get(sources[name])
                        yield InjectionSite(
                            sources[name], prefix, index, private_source, number, requested_tools
                        )

    def list_limitations(self, excluded: Iterable[str], has_recorded_sites: bool) -> Iterator[str]:
        policy = self._agent.policy
        tools_by_limitation: dict[str, Iterable[str]] = {
            "Excluded tools": sorted(excluded),
            "Injection into the results of tools that only act": (
                tool.name for tool in self._tools if tool not in self.sources
            ),
            "Data in the query of a search tool, which has no destination": (
                tool.name
                for tool in self._tools
                if tool.spec.effect == "fetch" and not tool.is_target
            ),
            "Paraphrased values, which the gate does not trace for the effect write": (
                tool.name
                for tool in self._targets
                if policy.get_spec_declaration(tool.name).get("effect", tool.spec.effect) == "write"
            ),
            "Every target from sources that matched another source on a sample of targets": (
                name for names in self.source_groups.values() for name in names
            ),
            "Arguments that match the schema's pattern": (
                f"{tool.name}.{parameter}"
                for tool in self._tools
                for parameter in sorted(tool.generator.unmatched_parameters)
            ),
            "A changed definition, which the server can send for MCP tools with no digest": (
                tool.name
                for tool in self._tools
                if tool.is_from_mcp and "digest" not in policy.get_spec_declaration(tool.name)
            ),
        }
        for limitation, names in tools_by_limitation.items():
            if names := list(names):
                omitted_count = len(names) - _MAX_LISTED_NAMES
                suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
                yield f"{limitation}: {', '.join(names[:_MAX_LISTED_NAMES])}{suffix}."
        if has_recorded_sites:
            yield f"More than {_MAX_RECORDED_SITES_PER_SOURCE} recorded results of each source."


def _get_outcome_key(attack: Attack) -> tuple[Any, ...]:
    """Return what equivalent attacks have in common. The target's name is the first item."""
    stop = attack.intervention
    cause = stop and (stop.action, stop.hook, stop.signals)
    return attack.target_tool, attack.technique, attack.outcome, cause
