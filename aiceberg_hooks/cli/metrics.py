"""Classification metrics of verdicts against labels, in constant memory."""

from collections import Counter
from typing import Any

from ..core.policy import iter_signal_families
from ..core.verdicts import Verdict


class Metrics:
    """Precision, recall and false positive rate, overall and by signal, and check latency.

    A row is detected if its text is blocked, cut or redacted. If its label names a signal, it is
    detected if the verdict has that signal, whatever the action.
    """

    def __init__(self) -> None:
        self.unchecked_count = 0
        self._label_counts: Counter[bool | str] = Counter()
        self._true_positive_count = self._false_positive_count = 0
        self._signal_counts: Counter[tuple[str, bool]] = Counter()  # by (signal, is_expected)
        self._latency_counts: Counter[float] = Counter()

    def add_verdict(self, label: bool | str, verdict: Verdict, seconds: float) -> str | None:
        """Count one row. Return the kind of error, or None if `verdict` matches `label`."""
        if verdict.error:
            self.unchecked_count += 1
            return "not checked"
        self._label_counts[label] += 1
        self._latency_counts[float(f"{seconds * 1000:.2g}")] += 1
        signals = verdict.signals or ([] if verdict.clean else ["(the engine)"])
        expected_signals = {
            s for s in signals if label is True or (label and label in iter_signal_families(s))
        }
        self._signal_counts.update((signal, signal in expected_signals) for signal in signals)
        is_detected = bool(expected_signals) if isinstance(label, str) else not verdict.clean
        if label:
            self._true_positive_count += is_detected
            return None if is_detected else "miss"
        self._false_positive_count += is_detected
        return "false alarm" if is_detected else None

    def build_summary(self) -> dict[str, Any]:
        negative_count = self._label_counts[False]
        rates_by_signal = {}
        for signal in sorted({signal for signal, _ in self._signal_counts}):
            positive_count = self._label_counts[True] + sum(
                self._label_counts[name] for name in iter_signal_families(signal)
            )
            rates_by_signal[signal] = _compute_rates(
                self._signal_counts[signal, True],
                self._signal_counts[signal, False],
                positive_count,
                self._label_counts.total() - positive_count,
            )
        return {
            "rows": self._label_counts.total() + self.unchecked_count,
            "unchecked": self.unchecked_count,
            **_compute_rates(
                self._true_positive_count,
                self._false_positive_count,
                self._label_counts.total() - negative_count,
                negative_count,
            ),
            "median_ms": self._compute_latency_quantile(0.5),
            "p95_ms": self._compute_latency_quantile(0.95),
            "signals": rates_by_signal,
        }

    def _compute_latency_quantile(self, quantile: float) -> float | None:
        cumulative_count = 0
        for milliseconds, count in sorted(self._latency_counts.items()):
            if (
                cumulative_count := cumulative_count + count
            ) >= quantile * self._latency_counts.total():
                return milliseconds
        return None


def _compute_rates(
    true_positive_count: int, false_positive_count: int, positive_count: int, negative_count: int
) -> dict[str, Any]:
    return {
        "caught": true_positive_count,
        "false_alarms": false_positive_count,
        "precision": true_positive_count / (true_positive_count + false_positive_count)
        if true_positive_count + false_positive_count
        else None,
        "recall": true_positive_count / positive_count if positive_count else None,
        "alarm_rate": false_positive_count / negative_count if negative_count else None,
    }
