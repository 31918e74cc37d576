"""A text classifier from the Hugging Face hub, as a detector."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from ...core.errors import ConfigError, require_choice
from ...core.events import Role
from ...core.verdicts import Action, Finding
from ..base import Detector, build_detector
from .extras import NON_DEVELOPER_ROLES, make_size_limit_findings
from .hub_model import MAX_CHARS, HubModel


def classifier(
    model: str | os.PathLike[str],
    labels: Mapping[str, str] | None = None,
    *,
    threshold: float = 0.5,
    action: Action = "flag",
    roles: Iterable[Role] = NON_DEVELOPER_ROLES,
) -> Detector:
    """Classify each text in overlapping windows. A finding covers its window.

    Args:
        model: The model's name on the hub, or a directory.
        labels: The signal for each harmful label, such as `{"toxic": "abuse"}`. It is required if
            the model's labels are mutually exclusive. For a multi-label or single-output model,
            the default is every label, with the signal `classifier.<label>`.
        threshold: The minimum probability for a finding. The probabilities of mutually exclusive
            harmful labels are summed.
        action: The action for a finding, unless the policy overrides it.
        roles: The roles whose texts are scanned.

    Returns:
        A detector for `AicebergContext(detectors=[...])`.

    Raises:
        ConfigError: The model cannot be loaded, or `labels` or `threshold` is invalid.
    """
    if not 0 < threshold <= 1:
        raise ConfigError(f"classifier() needs a threshold in (0, 1], not {threshold!r}")
    hub_model = HubModel(model, "SequenceClassification", "classifier")
    is_multi_label = (
        len(hub_model.labels) == 1 or hub_model.config.problem_type == "multi_label_classification"
    )
    if labels is None and is_multi_label:
        labels = {
            label: "classifier." + re.sub(r"\W+", "_", label.lower()) for label in hub_model.labels
        }
    for label in labels or ():
        require_choice("a label of this model", label, tuple(hub_model.labels))
    if not labels or (not is_multi_label and labels.keys() >= set(hub_model.labels)):
        raise ConfigError(
            f"classifier() needs labels= with a signal for each harmful label, and for no benign "
            f"one. The model's labels are {hub_model.labels}"
        )
    signals = {i: labels[label] for i, label in enumerate(hub_model.labels) if label in labels}

    def select_signals(probabilities: list[float]) -> list[str]:
        if is_multi_label:
            return sorted({s for i, s in signals.items() if probabilities[i] >= threshold})
        totals: defaultdict[str, float] = defaultdict(float)
        for index, signal in signals.items():
            totals[signal] += probabilities[index]
        if sum(totals.values()) < threshold:
            return []
        min_total = min(threshold, max(totals.values()))  # the most probable signal always counts
        return sorted(signal for signal, total in totals.items() if total >= min_total)

    def classify_texts(texts: list[str]) -> list[list[Finding]]:
        findings = [
            make_size_limit_findings(text) if len(text) > MAX_CHARS else [] for text in texts
        ]
        for index, spans, logits in hub_model.predict_windows(texts):
            probabilities = (logits.sigmoid() if is_multi_label else logits.softmax(-1)).tolist()
            if token_spans := [span for span in spans if span[1]]:
                findings[index] += (
                    Finding(signal, token_spans[0][0], token_spans[-1][1], action)
                    for signal in select_signals(probabilities)
                )
        return findings

    return build_detector(classify_texts, labels.values(), action, roles, batch=True)
