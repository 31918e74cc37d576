"""The model detector for indirect prompt injection that matches no rule."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ...core.verdicts import Finding, Span
from ..base import Detector
from ..normalization import NormalizedText
from .extras import make_size_limit_findings, require_extra
from .sentences import Sentence, decode_ascii, split_sentences

_SIGNAL = "injection.planted"

THRESHOLD = 6.0
"""In log-odds. docs/detectors.md gives the accuracy at each threshold."""
MAX_PROSE_CHARS = 500_000
_ADJACENT_THRESHOLD = 0.0  # log-odds above which a sentence adjacent to an injection is removed too


def planted_requests(*, threshold: float = THRESHOLD) -> Detector:
    """Detect the sentences in a tool result or a document that instruct the model.

    The signal is `injection.planted`, with the action `cut`. The detector runs a small English
    model that ships in the package. A text with over 500,000 characters of prose is blocked.

    Args:
        threshold: The log-odds above which a sentence is a finding. A lower value raises both
            recall and the false positive rate.

    Returns:
        A detector for `AicebergContext(detectors=[...])`.

    Raises:
        ConfigError: The extra `model` is not installed.
    """
    tagger = _load_tagger()

    def find_injections(text: str) -> list[Finding]:
        normalized = NormalizedText.from_text(text)
        ascii_text, sentences, char_count = decode_ascii(normalized), [], 0
        for sentence in split_sentences(ascii_text):
            sentences.append(sentence)
            if (char_count := char_count + len(sentence.text)) > MAX_PROSE_CHARS:
                return make_size_limit_findings(text)
        spans = _merge_positive_sentences(
            ascii_text, sentences, tagger.score_sentences(sentences), threshold
        )
        return list(normalized.map_to_original(Finding(_SIGNAL, *span, "cut") for span in spans))

    # Not "context": text that middleware adds to a prompt contains the developer's instructions.
    return Detector(find_injections, {_SIGNAL: "cut"}, frozenset(["tool", "memory"]))


@cache
def _load_tagger() -> Any:
    with require_extra("model", "planted_requests"):
        from .tagger import Tagger
    return Tagger(Path(__file__).with_name("weights"))


def _merge_positive_sentences(
    text: str, sentences: Sequence[Sentence], scores: Sequence[float], threshold: float
) -> Iterator[Span]:
    """Yield the span of each sentence above `threshold`, with its adjacent positive ones."""
    runs: list[list[int]] = []
    for index in (
        i for i, score in enumerate(scores) if score > min(_ADJACENT_THRESHOLD, threshold)
    ):
        if runs and text[sentences[runs[-1][-1]].end : sentences[index].start].isspace():
            runs[-1].append(index)
        else:
            runs.append([index])
    for run in runs:
        if any(scores[index] > threshold for index in run):
            yield sentences[run[0]].start, sentences[run[-1]].end
