"""The results of a check: findings in a text, and the verdict on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

type Span = tuple[int, int]
type Outcome = Literal["passed", "modified", "unavailable", "flagged", "blocked"]  # mildest first
type Action = Literal["block", "flag", "cut", "redact", "mask", "report", "off"]  # strictest first

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome.__value__)
ACTIONS: tuple[Action, ...] = get_args(Action.__value__)


class Finding(NamedTuple):
    """A span of a text in which a detector found a signal.

    Attributes:
        signal: The dotted name of what was found, such as `pii.email`. The policy refers to it.
        start: The offset of the first character in the original text.
        end: The offset after the last character.
        action: What happens unless the policy names the signal. `block` blocks the text, and
            `flag` defers to the hook's `on_flag`. `cut` removes the passage, `redact` replaces
            the span permanently, and `mask` replaces it for the model only. `report` only logs
            the signal, and `off` discards the finding.
        is_trigger_phrase: The span is only the trigger phrase of an injection, so `cut` removes
            the passage around it.
        may_be_synthetic: A model may have generated the value, so the finding does not block a
            tool call.
    """

    signal: str
    start: int
    end: int
    action: Action = "flag"
    is_trigger_phrase: bool = False
    may_be_synthetic: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    """The result of a check. `Verdict()` passes the text.

    Attributes:
        outcome: `passed` leaves the text unchanged, and `modified` replaces it with `text`.
            `unavailable` defers to the context's `on_error`, and `flagged` to the hook's
            `on_flag`. `blocked` blocks the text whatever those settings are.
        text: The text after redactions and cuts, or None if there are none.
        findings: What the detectors found, each with the action that the policy chose.
        reason: An explanation for the audit log, for a reviewer, and for the model if its tool
            call is blocked.
        error: Why the engine returned no verdict. A rule may still have decided the outcome.
        event_id: The engine's id for the event.
        session_id: The engine's id for the session.
        raw: The complete response of the hosted service.

    Raises:
        ValueError: If `outcome` is none of the five values.
    """

    outcome: Outcome = "passed"
    text: str | None = None
    findings: tuple[Finding, ...] = ()
    reason: str | None = None
    error: str | None = None
    event_id: str | None = None
    session_id: str | None = None
    raw: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.outcome not in OUTCOMES:
            raise ValueError(f"unknown outcome {self.outcome!r}; expected one of {OUTCOMES}")

    @classmethod
    def flag(cls, reason: str | None = None) -> Verdict:
        """Return a verdict that defers to the hook's `on_flag`."""
        return cls("flagged", reason=reason)

    @classmethod
    def block(cls, reason: str | None = None) -> Verdict:
        """Return a verdict that blocks the text whatever the hook's `on_flag` is."""
        return cls("blocked", reason=reason)

    @classmethod
    def redact(cls, text: str, reason: str | None = None) -> Verdict:
        """Return a verdict that replaces the event's text with `text`."""
        return cls("modified", text=text, reason=reason)

    @property
    def signals(self) -> list[str]:
        """The distinct signals of `findings`, with the strictest action first."""
        pairs = dict.fromkeys((finding.action, finding.signal) for finding in self.findings)
        ranked = sorted(pairs, key=lambda pair: ACTIONS.index(pair[0]))
        return list(dict.fromkeys(signal for _, signal in ranked))

    @property
    def causes(self) -> list[str]:
        """The signals of only those findings whose action caused `outcome`."""
        actions = _ACTIONS_BY_OUTCOME.get(self.outcome, ())
        return list(dict.fromkeys(f.signal for f in self.findings if f.action in actions))

    @property
    def clean(self) -> bool:
        """Whether the text passes unchanged. It may still contain values to mask."""
        return self.outcome == "passed" and self.text is None

    def stops(self, on_flag: str = "block") -> bool:
        """Return whether a hook with this `on_flag` blocks the text."""
        return self.outcome == "blocked" or (self.outcome == "flagged" and on_flag == "block")

    def merge(self, later: Verdict) -> Verdict:
        """Combine this with a `later` verdict on the same text. The stricter outcome applies."""
        if self is PASSED or later is PASSED:
            return later if self is PASSED else self
        stricter, milder = sorted(
            (later, self), key=lambda verdict: -OUTCOMES.index(verdict.outcome)
        )
        return Verdict(
            stricter.outcome,
            self.text if later.text is None else later.text,
            tuple(dict.fromkeys((*self.findings, *later.findings))),
            stricter.reason or milder.reason,
            later.error or self.error,
            later.event_id or self.event_id,
            later.session_id or self.session_id,
            later.raw or self.raw,
        )


PASSED = Verdict()
_ACTIONS_BY_OUTCOME: dict[Outcome, tuple[Action, ...]] = {
    "blocked": ("block",),
    "flagged": ("flag",),
    "modified": ("cut", "redact"),
}


def make_unavailable_verdict(cause: str) -> Verdict:
    """Return the verdict for a text that could not be checked, with `cause` as its error."""
    return Verdict("unavailable", error=cause)
