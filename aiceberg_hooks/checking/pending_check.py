"""One event whose verdict may not have arrived yet."""

import os
import time
from asyncio import AbstractEventLoop
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from ..audit.decision import Decision, DecisionAction
from ..audit.recorder import MAX_RECORDED_FINDINGS, AuditRecord
from ..core.cache import compute_digest
from ..core.errors import ConfigError
from ..core.events import Event
from ..core.policy import PolicyTarget
from ..core.verdicts import ACTIONS, PASSED, Verdict

if TYPE_CHECKING:
    from .evaluator import Evaluator

_TEXT_ID_SALT = os.urandom(16).hex()  # so that a `text_id` cannot confirm a guess at the text


class SensitiveValue(NamedTuple):
    """A value to mask.

    Attributes:
        is_whole: It was found as a whole word, so it is not masked inside a longer word.
    """

    signal: str
    value: str
    is_whole: bool


class _Claim:
    """A one-shot flag: `take` returns True for exactly one caller, in any thread."""

    def __init__(self, is_available: bool = True) -> None:
        self._tokens = [True] if is_available else []

    def __bool__(self) -> bool:
        return bool(self._tokens)

    def take(self) -> bool:
        try:
            return self._tokens.pop()  # atomic
        except IndexError:
            return False


@dataclass(eq=False)
class PendingCheck:
    """An event, and its verdict once that has arrived.

    An input event is *open* while the engine expects an output that answers it.

    Attributes:
        evaluator: The engine and policy that decide it.
        hook: The name of the hook that requested it.
        original_text: The text before any redaction, so that one text keeps one `text_id`.
        is_batchable: It is old text, which may share a request to the engine with other checks.
        rule_verdict: The verdict of the user's rules, which run first.
        closes: The open input that this output answers, until the output is sent.
        future: Set if the verdict comes from another thread.
        loop: The event loop of an async run, for the user's async detectors and engines.
        config_error: An invalid setting that the evaluation met.
        batch_size: The number of texts that shared its request.
    """

    event: Event
    target: PolicyTarget
    evaluator: Evaluator
    hook: str | None = None
    original_text: str | None = None
    is_batchable: bool = False
    rule_verdict: Verdict = PASSED
    closes: PendingCheck | None = None
    future: Future[None] | None = None
    loop: AbstractEventLoop | None = None
    verdict: Verdict | None = None
    sensitive_values: tuple[SensitiveValue, ...] = ()
    config_error: ConfigError | None = None
    batch_size: int | None = None
    duration: float = 0
    end_time: float = 0
    _verdict_claim: _Claim = field(default_factory=_Claim)
    _record_claim: _Claim = field(default_factory=_Claim)

    def __post_init__(self) -> None:
        self._close_claim = _Claim(self.event.link.opens)

    @property
    def is_open(self) -> bool:
        return bool(self._close_claim)

    @property
    def is_started(self) -> bool:
        return bool(self.verdict or self.future)

    @property
    def event_id(self) -> str | None:
        return self.verdict.event_id if self.verdict else None

    @property
    def known_verdict(self) -> Verdict:
        """The verdict, or until it arrives that of the rules."""
        return self.verdict or self.rule_verdict

    @property
    def event_after_rules(self) -> Event:
        """The event with the text as the rules left it."""
        text = self.rule_verdict.text
        return self.event if text is None else replace(self.event, text=text)

    @property
    def cache_scope(self) -> str:
        """Everything but the text that the verdict depends on, the user's rules aside."""
        policy, (role, tool, is_call, _) = self.evaluator.policy, self.target
        return f"{policy.id} {self.event.type} {role} {is_call} {tool if policy.tools else None}"

    def claim_close(self) -> bool:
        """Mark this event as closed. Returns False if it already was."""
        return self._close_claim.take()

    def claim_record(self) -> bool:
        """Mark this check as recorded. Returns False if it already was."""
        return self._record_claim.take()

    def set_verdict(self, verdict: Verdict, duration: float = 0) -> None:
        """Store the first verdict and ignore later ones, since a timeout can race a reply."""
        if self._verdict_claim.take():
            self.duration, self.end_time, self.verdict = duration, time.time(), verdict
            if self.future:
                self.future.set_result(None)

    def add_done_callback(self, callback: Callable[[], object]) -> None:
        if self.future:
            self.future.add_done_callback(lambda _: callback())
        else:
            callback()

    def link_as_output(self, input_check: PendingCheck) -> None:
        """Make this event close `input_check`, or become its child if that is closed already."""
        if input_check.claim_close():
            self.closes, self.event.link.input_id = input_check, input_check.event.link.id
        else:
            self.link_as_child(input_check)

    def link_as_child(self, parent: PendingCheck) -> None:
        self.event.link.parent_id = parent.event.link.id
        self.event.link.parent_event_id = parent.event_id

    def copy_without_text(self, context: object = None) -> PendingCheck:
        """Return a handle on the same open event that is small enough to keep between runs."""
        event = replace(self.event, text="", tool_args={}, calls_run=(), context=context)
        copy = PendingCheck(event, PolicyTarget(event.role), self.evaluator, future=Future())
        copy._close_claim = self._close_claim
        self.add_done_callback(lambda: copy.set_verdict(Verdict(event_id=self.event_id)))
        return copy

    def get_default_action(self, fails_closed: bool) -> DecisionAction:
        """Return the action to record where no hook's `on_flag` applies."""
        verdict = self.known_verdict
        if verdict.clean:
            return "allowed"
        if verdict.stops() or (verdict.error and fails_closed):
            return "stopped"
        if verdict.text is None:
            return "observed"
        return "cut" if has_removals(verdict) else "redacted"

    def make_audit_record(self, action: DecisionAction) -> AuditRecord:
        verdict, event = self.known_verdict, self.event
        run_id, text = event.link.run_id or event.link.id, self.original_text or event.text
        strictest_first = sorted(verdict.findings, key=lambda f: ACTIONS.index(f.action))
        decision = Decision.from_event(
            event,
            tool=self.target.tool,
            hook=self.hook,
            text_id=compute_digest(_TEXT_ID_SALT, run_id, text).hex()[:12],
            event_id=verdict.event_id,
            outcome=verdict.outcome,
            action=action,
            signals=verdict.signals,
            causes=verdict.causes or None,
            reason=verdict.reason,
            findings=tuple(strictest_first[:MAX_RECORDED_FINDINGS]),
            error=verdict.error,
            duration_ms=round(self.duration * 1000, 3),
            messages=self.batch_size,
            policy=self.evaluator.policy.id,
        )
        if self.rule_verdict.text is not None:  # the findings do not locate what a rule removed
            return AuditRecord(decision, self.end_time, verdict.text)
        logged_text = None if self.batch_size else event.text
        return AuditRecord(decision, self.end_time, logged_text, verdict.findings)


def has_removals(verdict: Verdict) -> bool:
    """Return whether `verdict` removes a span, as opposed to only redacting values."""
    return any(finding.action == "cut" for finding in verdict.findings)
