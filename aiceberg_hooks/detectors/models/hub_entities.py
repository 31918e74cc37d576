"""Named-entity recognition with a token classifier from the Hugging Face hub."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ...core.errors import ConfigError, require_choice
from ...core.events import Role
from ...core.verdicts import Action, Finding, Span
from ..base import Detector, build_detector
from .extras import make_size_limit_findings
from .hub_model import MAX_CHARS, HubModel

_DEFAULT_SIGNALS = {"PER": "pii.name", "PERSON": "pii.name", "LOC": "pii.place", "GPE": "pii.place"}
_WORD_INTERIOR = re.compile(r"[^\W\u2e80-\ud7ff]{2}")
_NAME_SEPARATOR = re.compile(r"[ .'’-]{0,2}")


class _Token(NamedTuple):
    """One token's label, from the window in which it is furthest from either edge."""

    margin: int
    label: str


def entities(
    model: str | os.PathLike[str],
    labels: Mapping[str, str] | None = None,
    *,
    action: Action = "mask",
    roles: Iterable[Role] = ("user", "tool", "context", "memory"),
) -> Detector:
    """Find names and places with a token classifier, so that they are masked and restored.

    Args:
        model: The model's name on the hub, or a directory.
        labels: The signal for each entity type to detect, such as `{"ORG": "pii.company"}`. By
            default persons are `pii.name` and locations `pii.place`.
        action: The action for a finding, unless the policy overrides it.
        roles: The roles whose texts are scanned.

    Returns:
        A detector for `AicebergContext(detectors=[...])`.

    Raises:
        ConfigError: The model cannot be loaded, or has none of the entity types in `labels`.
    """
    hub_model = HubModel(model, "TokenClassification", "entities")
    entity_types = tuple(dict.fromkeys(map(_parse_entity_type, hub_model.labels)))
    signals = labels or {
        entity_type: signal
        for entity_type, signal in _DEFAULT_SIGNALS.items()
        if entity_type in entity_types
    }
    for entity_type in signals:
        require_choice("an entity type of this model", entity_type, entity_types)
    if not signals:
        raise ConfigError(
            f"entities() needs labels= for this model, whose entity types are {entity_types}"
        )

    def find_entities(texts: list[str]) -> list[list[Finding]]:
        tokens: list[dict[Span, _Token]] = [{} for _ in texts]
        for index, spans, logits in hub_model.predict_windows(texts):
            for token_index, ((start, end), label) in enumerate(
                zip(spans, logits.argmax(-1).tolist(), strict=False)
            ):
                token = _Token(min(token_index, len(spans) - token_index), hub_model.labels[label])
                if end > start:
                    tokens[index][start, end] = max(token, tokens[index].get((start, end), token))
        return [
            make_size_limit_findings(text)
            if len(text) > MAX_CHARS
            else [
                Finding(signals[entity_type], *span, action)
                for entity_type, span in _group_entities(text, text_tokens)
                if entity_type in signals
            ]
            for text, text_tokens in zip(texts, tokens, strict=True)
        ]

    return build_detector(find_entities, signals.values(), action, roles, batch=True)


def _parse_entity_type(label: str) -> str:
    return re.sub(r"^[BIESLU]-", "", label)


def _group_entities(text: str, tokens: Mapping[Span, _Token]) -> Iterator[tuple[str, Span]]:
    """Yield each run of whole words of one entity type. A word has its first token's label."""
    entity_type, entity_start, entity_end = "O", 0, 0
    for (start, end), (_, label) in sorted(tokens.items()):
        start = end - len(text[start:end].lstrip())  # some tokenizers include the leading space
        continues_word = start == entity_end and start > 0 and _WORD_INTERIOR.match(text, start - 1)
        continues_entity = _parse_entity_type(label) == entity_type and not label.startswith("B-")
        if not (
            continues_word
            or (continues_entity and _NAME_SEPARATOR.fullmatch(text, entity_end, start))
        ):
            yield entity_type, (entity_start, entity_end)
            entity_type, entity_start = _parse_entity_type(label), start
        entity_end = end
    yield entity_type, (entity_start, entity_end)
