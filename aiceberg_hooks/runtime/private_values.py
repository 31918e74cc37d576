"""Finding secrets and personal data outside a check: in process, with no event and no record."""

import copy
from collections.abc import Iterable

from ..checking.evaluator import Evaluator
from ..core.errors import Unavailable
from ..core.events import Role
from ..core.policy import PolicyTarget
from ..core.text_edits import apply_edits, build_edits
from ..core.verdicts import Action, Finding, Verdict
from ..detectors import Detector
from ..messages.text import apply_verdict, extract_text
from .context_state import ContextState


class PrivateValueFinder:
    """The built-in rules, the policy's patterns and the user's detectors that redact or mask.

    Other detectors are not run: a classifier or a judge is slow, and may call a service.

    Args:
        evaluator: Has the policy. By default the context's, outside any run.
    """

    def __init__(self, state: ContextState, evaluator: Evaluator | None = None) -> None:
        self._state, self._evaluator = state, evaluator or state.evaluator
        self.policy = self._evaluator.policy

    def find_values(self, text: str, target: PolicyTarget, roles: Iterable[Role]) -> list[Finding]:
        """Return the private values in `text`, each with the policy's action for `target`. Blocks.

        Args:
            roles: The user's detectors for any of these roles are run.

        Raises:
            Unavailable: A detector failed, and the context has `on_error="block"`.
        """
        runner = copy.copy(self._state.scheduler.detector_runner)  # shares its cache and threads
        runner.detectors = list(filter(self._finds_private_values, runner.detectors))
        futures = runner.start([(text, role) for role in roles])
        findings = self._evaluator.scan_locally(text, target.role)
        findings = [found for found in findings if not found.signal.startswith("injection")]
        for future in dict.fromkeys(future for group in futures for future in group):
            try:
                findings += future.result()
            except Unavailable:
                if self._state.fails_closed:
                    raise
        verdict = self.policy.decide(text, target, Verdict(findings=tuple(findings)))
        return [found for found in verdict.findings if _is_private(found.signal, found.action)]

    def redact_value[T](self, value: T, target: PolicyTarget) -> T:
        """Return `value` without the private values that are not merely masked. Blocks."""
        text = extract_text(value)
        findings = [f for f in self.find_values(text, target, [target.role]) if f.action != "mask"]
        redacted = (
            apply_verdict(value, make_redaction_verdict(text, findings)) if findings else None
        )
        return value if redacted is None else redacted

    def _finds_private_values(self, detector: Detector) -> bool:
        return any(
            _is_private(signal, self.policy.action_for(signal, tool) or default_action)
            for signal, default_action in detector.signals.items()
            for tool in (None, *self.policy.tools)
        )


def make_redaction_verdict(text: str, findings: Iterable[Finding]) -> Verdict:
    """Return the verdict that redacts all `findings` in `text`, whatever their actions are."""
    redactions = tuple(finding._replace(action="redact") for finding in findings)
    return Verdict("modified", apply_edits(text, build_edits(text, redactions)), redactions)


def _is_private(signal: str, action: Action) -> bool:
    is_value = signal.partition(".")[0] in ("secret", "pii")
    return action in ("redact", "mask") or (is_value and action == "block")
