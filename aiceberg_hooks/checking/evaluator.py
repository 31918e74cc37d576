"""Computation of a verdict from the detectors' findings, the engine's answer and the policy."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..core.errors import ConfigError, Unavailable
from ..core.events import MAX_CHARS, Event, Role
from ..core.policy import Policy, iter_signal_families
from ..core.verdicts import PASSED, Finding, Verdict, make_unavailable_verdict
from ..detectors import Detector, builtin
from ..detectors.custom_patterns import CustomPatternDetector
from ..engines import Engine
from ..engines.embedded import EmbeddedEngine
from ..engines.hosted import HostedEngine
from ..engines.redacted_event import RedactedEvent, merge_verdicts
from .detector_runner import DetectorFuture
from .pending_check import PendingCheck, SensitiveValue
from .user_code import call_from_worker

_FLOWS = ("destination", "argument", "request", "exfiltration", "image", "link")
_RUNTIME_SIGNALS = ("phrase", "rule", *(f"flow.{name}" for name in _FLOWS))
_INSIDE_WORD = re.compile(r"\w\w")
_NO_VERDICT = "the engine gave no verdict"


class Evaluator:
    """An engine and the user's detectors under one immutable policy.

    Attributes:
        policy: The context's policy, merged over the engine's.
        known_signals: The signals and signal families that the policy may name.
        is_in_process: The engine is the embedded one, so no text leaves the process.

    Raises:
        ConfigError: The policy names an unknown signal.
    """

    def __init__(self, engine: Engine, policy: Policy, detectors: Sequence[Detector]) -> None:
        self._engine = engine
        engine_policy = getattr(engine, "policy", None)
        self.policy = policy.over(engine_policy) if isinstance(engine_policy, Policy) else policy
        signals = {*builtin.SIGNALS, *_RUNTIME_SIGNALS}
        signals.update(*(detector.signals for detector in detectors))
        has_own_signals = type(engine) not in (EmbeddedEngine, HostedEngine)
        self.policy.require_known(signals, or_unlike=has_own_signals)
        self.known_signals = {
            name for s in (*signals, *self.policy.patterns) for name in iter_signal_families(s)
        }
        self.is_in_process = getattr(type(engine), "check", None) is EmbeddedEngine.check
        self._custom_patterns = CustomPatternDetector(policy)
        # A policy that names a built-in signal gets it from an engine that lacks it too.
        named = set() if isinstance(engine_policy, Policy) else self.policy.named
        self._extra_signals = {s for s in builtin.SIGNALS if named & {*iter_signal_families(s)}}

    def evaluate(
        self, checks: Sequence[PendingCheck], futures: Sequence[list[DetectorFuture]]
    ) -> list[Verdict]:
        """Return a verdict for each check, given the `futures` of its detectors. Blocks.

        Raises:
            ConfigError: A setting is invalid. Any other failure is an `unavailable` verdict.
        """
        events = [check.event_after_rules for check in checks]
        detected = list(map(self._run_detectors, checks, events, futures, strict=True))
        if self.is_in_process:
            answers = [_call_engine(partial(map, self._engine.check), [e])[0] for e in events]
        else:
            answers = self._call_external_engine(checks, events, detected)
        return list(map(self._combine_verdicts, checks, events, detected, answers, strict=True))

    def scan_locally(self, text: str, role: Role) -> list[Finding]:
        """Return the findings of the built-in detectors and the policy's patterns. Blocks."""
        engine = getattr(self._engine, "local", self._engine)
        scan_text = engine.find if isinstance(engine, EmbeddedEngine) else builtin.scan_text
        return [*scan_text(text, role), *self._custom_patterns.find(text, role)]

    def _run_detectors(
        self, check: PendingCheck, event: Event, futures: list[DetectorFuture]
    ) -> Verdict:
        if len(event.text) > MAX_CHARS:
            finding = Finding("limit.size", MAX_CHARS, len(event.text), "block")
            return Verdict("blocked", None, (finding,), f"longer than {MAX_CHARS:,} characters")
        findings, error = self._custom_patterns.find(event.text, event.role), None
        if self._extra_signals:
            builtin_findings = builtin.scan_text(event.text, event.role)
            findings += (f for f in builtin_findings if f.signal in self._extra_signals)
        for future in futures:
            try:
                findings += future.result()
            except Unavailable as failure:
                error = str(failure) or "a detector gave no answer"
        if not (findings or error):
            return PASSED
        verdict = Verdict("unavailable" if error else "passed", None, tuple(findings), error=error)
        return self.policy.decide(event.text, check.target, verdict)

    def _call_external_engine(
        self, checks: Sequence[PendingCheck], events: list[Event], detected: list[Verdict]
    ) -> list[Verdict]:
        """Send the events without the values that rules and detectors redact or mask."""
        redacted: dict[int, RedactedEvent] = {}
        for index, (check, event, local) in enumerate(zip(checks, events, detected, strict=True)):
            # After a detector's failure it is unknown what must be redacted, so nothing is sent.
            if not local.error and len(event.text) <= MAX_CHARS:
                rule_findings = check.rule_verdict.findings if event is check.event else ()
                redacted[index] = RedactedEvent(event, (*rule_findings, *local.findings))
        call = partial(call_from_worker, loop=checks[0].loop)
        if len(redacted) > 1:
            send = partial(call, self._engine.check_many)  # type: ignore[attr-defined]
        else:
            send = partial(map, partial(call, self._engine.check))
        answers = _call_engine(send, [one.event for one in redacted.values()])
        verdicts = [PASSED] * len(events)
        for (index, one), answer in zip(redacted.items(), answers, strict=True):
            verdicts[index] = one.map_to_original(answer)
        return verdicts

    def _combine_verdicts(
        self, check: PendingCheck, event: Event, detected: Verdict, answer: Verdict
    ) -> Verdict:
        answer = self.policy.decide(event.text, check.target, answer)
        if answer.outcome == "modified" and answer.text is None:  # the engine gave no edited text
            answer = replace(answer, outcome="blocked")
        verdict = merge_verdicts(event.text, detected, answer)
        check.sensitive_values = (
            *_get_masked_values(check.event.text, check.rule_verdict),
            *_get_masked_values(event.text, verdict),
        )
        if event is not check.event:  # the offsets refer to the text that a rule returned
            findings = (f._replace(start=0, end=len(check.event.text)) for f in verdict.findings)
            verdict = replace(verdict, findings=tuple(findings))
        return check.rule_verdict.merge(verdict)


def _call_engine(send: Callable[[list[Event]], Any], events: list[Event]) -> list[Verdict]:
    """Return `send(events)`, or an `unavailable` verdict for each event if that fails."""
    if any(len(event.text) > MAX_CHARS for event in events):
        return [PASSED] * len(events)  # `limit.size` has blocked it
    try:
        return [_validate_verdict(answer) for answer, _ in zip(send(events), events, strict=True)]
    except ConfigError:
        raise
    except Unavailable as error:
        cause = str(error) or _NO_VERDICT
    except Exception as error:
        cause = f"the engine raised {type(error).__name__}"  # its message may quote the text
    return [make_unavailable_verdict(cause)] * len(events)


def _validate_verdict(answer: object) -> Verdict:
    if not isinstance(answer, Verdict) or (answer.outcome == "unavailable" and not answer.error):
        raise Unavailable(_NO_VERDICT)
    return answer


def _get_masked_values(text: str, verdict: Verdict) -> dict[SensitiveValue, None]:
    values: dict[SensitiveValue, None] = {}
    for signal, start, end, action, *_ in verdict.findings:
        if action == "mask" and end > start:
            edges = (start - 1, end - 1) if start else (end - 1,)
            is_whole = not any(_INSIDE_WORD.match(text, edge) for edge in edges)
            values[SensitiveValue(signal, text[start:end], is_whole)] = None
    return values
