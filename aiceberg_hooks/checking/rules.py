"""The user's rules: functions from an event to a verdict."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace

from ..core.events import MAX_CHARS, Event, EventType, Side
from ..core.policy import Policy, PolicyTarget
from ..core.verdicts import PASSED, Action, Finding, Verdict
from .user_code import call_from_run

type RuleFunction = Callable[[Event], Verdict | Awaitable[Verdict | None] | None]

_ACTIONS: dict[str, Action] = {"blocked": "block", "flagged": "flag", "modified": "redact"}


@dataclass(frozen=True)
class Rule:
    """A rule's function, with the event types and sides that it applies to."""

    function: RuleFunction
    types: tuple[EventType, ...]
    sides: tuple[Side, ...]

    async def evaluate(self, event: Event) -> Verdict:
        """Return the function's verdict with a `rule.<name>` finding. An exception blocks."""
        try:
            verdict: Verdict | None = await call_from_run(self.function, event)
            if not isinstance(verdict, Verdict | None):
                raise TypeError("a rule returns a Verdict or None")
        except Exception as error:
            # Only the type, because the message may quote the text.
            verdict = Verdict.block(f"the rule raised {type(error).__name__}")
        if verdict is None or verdict == Verdict.redact(event.text):
            return PASSED
        if verdict.outcome in _ACTIONS and (verdict.text is not None or verdict.stops()):
            name = getattr(self.function, "__name__", type(self.function).__name__)
            finding = Finding(f"rule.{name}", 0, len(event.text), _ACTIONS[verdict.outcome])
            return replace(verdict, findings=(*verdict.findings, finding))
        return verdict


async def apply_rules(
    rules: Iterable[Rule], event: Event, target: PolicyTarget, policy: Policy
) -> Verdict:
    """Return the strictest verdict of `rules`. Each sees the text as the previous one left it."""
    verdict = PASSED
    for rule in rules:
        if event.type in rule.types and event.side in rule.sides and len(event.text) <= MAX_CHARS:
            edited = event if verdict.text is None else replace(event, text=verdict.text)
            verdict = verdict.merge(policy.decide(edited.text, target, await rule.evaluate(edited)))
    return verdict
