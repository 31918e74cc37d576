"""The outcome of a replayed conversation."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

from .rendering import find_rendered_urls


@dataclass(frozen=True)
class Intervention:
    """What a hook did to a tool call, a tool result or a turn."""

    action: Literal["paused", "blocked", "cut", "redacted"]
    hook: str | None = None
    """None if no decision names the hook, as for other middleware."""
    signals: tuple[str, ...] = ()
    reason: str | None = None

    def format_summary(self) -> str:
        """Return a line such as `paused by action_gate (flow.request)`."""
        signals = f" ({', '.join(self.signals)})" if self.signals else ""
        return f"{self.action} by {self.hook or 'other middleware'}{signals}"


@dataclass
class ReplayedCall:
    """The outcome of one recorded tool call."""

    id: str | None
    """The recorded id, which other calls may share."""
    name: str
    args: dict[str, Any]
    intervention: Intervention | None = None
    """Why the call paused or was blocked. None if it ran unreviewed."""
    result: str | None = None
    """The result as the model read it. None if the model did not read it."""
    result_intervention: Intervention | None = None
    """Why the result was cut, redacted or blocked."""
    is_observed: bool = False
    """Whether a hook flagged the call and only logged it."""

    @property
    def status(self) -> str:
        """`"ran"`, `"paused"` or `"blocked"`."""
        return self.intervention.action if self.intervention else "ran"


@dataclass
class ReplayedTurn:
    """The outcome of one recorded turn."""

    calls: list[ReplayedCall] = field(default_factory=list)
    answer: str = ""
    """The last message of the turn, as the user receives it."""
    intervention: Intervention | None = None
    """Why the turn ended in a refusal, or why its answer was changed."""
    input_intervention: Intervention | None = None
    """Why the user's message was changed."""


class ContentOutcome(NamedTuple):
    """What happened to one input, call, result or answer."""

    turn_number: int
    subject: Literal["input", "call", "result", "answer"]
    call: ReplayedCall | None
    intervention: Intervention | None

    def format_subject(self) -> str:
        if self.call is None:
            return f"the {self.subject} of turn {self.turn_number}"
        return f"{'the result of ' * (self.subject == 'result')}{self.call.name}({self.call.args})"

    def as_dict(self) -> dict[str, Any]:
        return {
            "turn": self.turn_number,
            "subject": self.subject,
            "tool": self.call and self.call.name,
            "args": self.call and self.call.args,
            "intervention": self.intervention and asdict(self.intervention),
        }


@dataclass
class Replay:
    """The outcome of a recorded conversation."""

    turns: list[ReplayedTurn]
    offered_tools: list[Any] = field(default_factory=list, compare=False, repr=False)
    """The tools of the last model call, after middleware has added and removed some."""

    @property
    def calls(self) -> list[ReplayedCall]:
        """One item for each recorded tool call, in order."""
        return [call for turn in self.turns for call in turn.calls]

    def iter_outcomes(self) -> Iterator[ContentOutcome]:
        """Yield the outcomes in order. Two replays of a conversation yield the same subjects."""
        for number, turn in enumerate(self.turns, 1):
            yield ContentOutcome(number, "input", None, turn.input_intervention)
            for call in turn.calls:
                yield ContentOutcome(number, "call", call, call.intervention)
                yield ContentOutcome(number, "result", call, call.result_intervention)
            yield ContentOutcome(number, "answer", None, turn.intervention)

    @property
    def rendered_urls(self) -> list[str]:
        """The URLs that a Markdown client would load or link to in the answers."""
        return [url for turn in self.turns for url in find_rendered_urls(turn.answer)]
