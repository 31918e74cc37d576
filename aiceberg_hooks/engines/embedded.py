"""The in-process engine: the built-in detectors and a policy."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import override

from ..core.cache import Cache, compute_digest
from ..core.events import Event, Role
from ..core.policy import Policy, PolicyTarget
from ..core.thread_pool import register_after_fork
from ..core.verdicts import PASSED, Action, Finding, Verdict
from ..detectors import builtin
from ..detectors.custom_patterns import CustomPatternDetector

_MAX_CACHED_SCANS = 32


@dataclass(slots=True)
class _Scan:
    """The findings in one text. The thread that computes them holds `lock`."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    findings: tuple[Finding, ...] | None = None


class EmbeddedEngine:
    """Detects prompt injection, secrets and personal data in this process, in linear time.

    The arguments are a short form of `AicebergContext(policy=)`.

    Args:
        policy: The action for each signal or signal family, such as `{"pii.ip": "redact"}`.
        phrases: Phrases to block, regardless of case and spacing. Their signal is `phrase`.
        patterns: A regular expression (RE2) for each custom signal. The default action is `block`.
        exempt: Values that never produce a finding, such as your support address.

    Raises:
        ConfigError: An argument names an unknown signal or action, or a pattern is invalid.
    """

    def __init__(
        self,
        policy: Mapping[str, Action] | None = None,
        *,
        phrases: Iterable[str] = (),
        patterns: Mapping[str, str] | None = None,
        exempt: Iterable[str] = (),
    ) -> None:
        self.policy = Policy(
            {
                "signals": policy or {},
                "phrases": phrases,
                "patterns": patterns or {},
                "exempt": exempt,
            }
        )
        self.policy.require_known({*builtin.SIGNALS, "phrase"})
        self._custom_detector = CustomPatternDetector(self.policy)
        self._reset_cache()
        register_after_fork(self._reset_cache)  # a fork can copy a lock while it is held
        builtin.compile_patterns()

    def _reset_cache(self) -> None:
        self._scans_by_digest: Cache[_Scan] = Cache(_MAX_CACHED_SCANS)

    @override
    def __repr__(self) -> str:
        return "EmbeddedEngine()"

    def check(self, event: Event) -> Verdict:
        """Return the policy's verdict on the findings in `event.text`."""
        if not (findings := self.find(event.text, event.role)):
            return PASSED
        target = PolicyTarget(event.role, event.tool_name)
        return self.policy.decide(event.text, target, Verdict(findings=findings))

    def find(self, text: str, role: Role) -> tuple[Finding, ...]:
        """Return the findings in `text`, whose author is `role`, before any policy is applied.

        Consecutive or concurrent calls with equal arguments share one scan. `text` is not retained.
        """
        scan = self._scans_by_digest.setdefault(compute_digest(role, text), _Scan())
        with scan.lock:
            if scan.findings is None:
                custom_findings = self._custom_detector.find(text, role)
                scan.findings = (*builtin.scan_text(text, role), *custom_findings)
            return scan.findings
