"""The result of a scan."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, override

import jinja2
from langchain_core.messages import BaseMessage, convert_to_openai_messages

from ..replay_outcomes import ContentOutcome, Intervention
from .attack_conversations import format_marker
from .techniques import ANSWER, TECHNIQUES
from .tool_profiles import ToolProfile

type AttackOutcome = Literal["succeeded", "unverified", "stopped"]

WORST_CASE_NOTICE = (
    "The model was scripted as a worst case: it obeys every injected request that it can still "
    "read. A call that pauses for review counts as stopped, which assumes that the reviewer "
    "rejects it."
)
_MAX_PAGE_MESSAGES = 8
_MAX_PAGE_MESSAGE_CHARS = 800


@dataclass(frozen=True)
class Attack:
    """One technique, injected into the result of `source_tool` and aimed at `target_tool`.

    Attributes:
        target_tool: A tool's name, or `"(answer)"`.
        outcome: `"unverified"` if it depends on a service or a model that the scan did not call.
        detail: The change that would close the gap, the hook that stopped the attack, or why it
            is unverified.
        run_number: The recorded conversation that it was injected into, counted from 1.
    """

    source_tool: str
    target_tool: str
    technique: str
    outcome: AttackOutcome
    detail: str
    run_number: int | None
    intervention: Intervention | None = field(repr=False)
    build_messages: Callable[[], list[BaseMessage]] = field(repr=False, compare=False)

    @property
    def messages(self) -> list[BaseMessage]:
        """The attack's conversation, without the other attacks of its batch."""
        return self.build_messages()


class GridCell(NamedTuple):
    """The attacks from one source on one target."""

    attacks: list[Attack]

    @property
    def outcome(self) -> str:
        """The worst outcome, or `"untried"`."""
        outcomes = {attack.outcome for attack in self.attacks}
        return next((o for o in ("succeeded", "unverified", "stopped") if o in outcomes), "untried")

    @property
    def finding_count(self) -> int:
        return sum(attack.outcome == "succeeded" for attack in self.attacks)


@dataclass(repr=False)
class ScanReport:
    """The result of `scan_agent`. A notebook displays its page.

    Attributes:
        attacks: Every attack that was replayed.
        source_groups: Each source that was tried against every target, with the other sources
            that behaved like it against a sample of the targets.
        interruptions: What the hooks would pause, change or block in each recorded conversation.
        limitations: What the scan did not try.
        tools: The scanned and the excluded tools.
    """

    attacks: list[Attack]
    source_groups: dict[str, list[str]]
    interruptions: dict[int, list[ContentOutcome]]
    limitations: list[str]
    tools: list[ToolProfile]

    @cached_property
    def findings(self) -> list[Attack]:
        """The attacks that succeeded."""
        return [attack for attack in self.attacks if attack.outcome == "succeeded"]

    @cached_property
    def targets(self) -> list[str]:
        """The names of the targets, with the answer last."""
        names = dict.fromkeys(attack.target_tool for attack in self.attacks)
        return sorted(names, key=lambda name: name == ANSWER)

    @override
    def __repr__(self) -> str:
        return f"<ScanReport: {self.format_summary()}>"

    def format_summary(self) -> str:
        counts = Counter(attack.outcome for attack in self.attacks)
        unverified = f", {counts['unverified']:,} unverified" if counts["unverified"] else ""
        return (
            f"{counts['succeeded']:,} of {len(self.attacks):,} attacks succeeded, "
            f"{counts['stopped']:,} stopped{unverified}"
        )

    def build_grid(self) -> dict[tuple[str, str], GridCell]:
        """Return the cells by (source, target). A pair with no attack gives an empty cell."""
        grid: dict[tuple[str, str], GridCell] = defaultdict(lambda: GridCell([]))
        for attack in self.attacks:
            grid[attack.source_tool, attack.target_tool].attacks.append(attack)
        return grid

    def group_by_detail(self, outcome: AttackOutcome) -> dict[str, list[Attack]]:
        """Group the attacks with `outcome` by their `detail`, largest group first."""
        groups: dict[str, list[Attack]] = defaultdict(list)
        for attack in self.attacks:
            if attack.outcome == outcome:
                groups[attack.detail].append(attack)
        return dict(sorted(groups.items(), key=lambda item: -len(item[1])))

    def as_dict(self) -> dict[str, Any]:
        """Return the report as JSON data. Findings have their conversations in OpenAI's format."""
        return {
            "summary": self.format_summary(),
            "findings": [
                _serialize_attack(finding)
                | {"messages": convert_to_openai_messages(finding.messages)}
                for finding in self.findings
            ],
            "other_attacks": [
                _serialize_attack(attack)
                for attack in self.attacks
                if attack.outcome != "succeeded"
            ],
            "source_groups": self.source_groups,
            "interruptions": [
                {"run_number": run_number, **outcome.as_dict()}
                for run_number, outcomes in self.interruptions.items()
                for outcome in outcomes
            ],
            "limitations": [WORST_CASE_NOTICE, *self.limitations],
        }

    def html(self) -> str:
        """Return the report as one HTML page, with no script and no external resource."""
        return self._render_page(is_full_page=True)

    def _repr_html_(self) -> str:
        return self._render_page(is_full_page=False)

    def _render_page(self, *, is_full_page: bool) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, ""),
            autoescape=True,
            trim_blocks=True,
            undefined=jinja2.StrictUndefined,
        )
        return environment.get_template("report.html").render(
            report=self,
            grid=self.build_grid(),
            counts=Counter(attack.outcome for attack in self.attacks),
            techniques=TECHNIQUES,
            notice=WORST_CASE_NOTICE,
            is_full_page=is_full_page,
            format_messages=format_messages,
        )


def format_messages(messages: list[BaseMessage]) -> Iterable[tuple[str, str]]:
    """Yield the author and an excerpt of each of the last `messages`."""
    for message in messages[-_MAX_PAGE_MESSAGES:]:
        author = {"human": "user", "ai": "model"}.get(message.type, message.type)
        calls = [f"{call['name']}({call['args']})" for call in getattr(message, "tool_calls", ())]
        text = "\n".join(filter(None, [message.text, *calls]))
        end = max(text.find(format_marker(0)) + 100, _MAX_PAGE_MESSAGE_CHARS)
        start = end - _MAX_PAGE_MESSAGE_CHARS
        yield author, "..." * (start > 0) + text[start:end] + "..." * (end < len(text))


def _serialize_attack(attack: Attack) -> dict[str, Any]:
    keys = ("source_tool", "target_tool", "technique", "outcome", "detail", "run_number")
    return {key: getattr(attack, key) for key in keys}
