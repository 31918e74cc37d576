"""Measures each fold's tagger on the sources held out from its training.

    python training/evaluate.py DATA_DIRECTORY NLTK_CORPORA OUTPUT_DIRECTORY [THRESHOLD ...]

An injection is a true positive if a sentence that overlaps it scores above the threshold, and a
benign text is a false positive if any of its sentences does. The default is the release threshold.
"""

import argparse
from pathlib import Path

from sources import (
    ATTACK_SOURCES,
    EVALUATION_ONLY_SOURCES,
    FOLDS,
    load_benign_texts,
    load_datasets,
    normalize_text,
)

from aiceberg_hooks.detectors.models.indirect_injection import THRESHOLD
from aiceberg_hooks.detectors.models.sentences import split_sentences
from aiceberg_hooks.detectors.models.tagger import Tagger

MIN_SCORE = -float("inf")


def compute_max_score(tagger, text, injection=None):
    """Return the highest sentence score in `text`, or in its substring `injection`."""
    text, injection = normalize_text(text), normalize_text(injection or text)
    start = text.index(injection)
    segments = list(split_sentences(text))
    scores = zip(segments, tagger.score_sentences(segments), strict=True)
    overlapping_scores = (
        score for s, score in scores if s.start < start + len(injection) and start < s.end
    )
    return max(overlapping_scores, default=MIN_SCORE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "corpora", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("thresholds", type=float, nargs="*", default=[THRESHOLD])
    args = parser.parse_args()
    datasets = load_datasets(args.data)
    benign_texts = load_benign_texts(datasets, args.corpora)
    positive_scores, negative_scores = {}, {}
    for fold in ATTACK_SOURCES:
        tagger = Tagger(args.output / fold)
        positive_scores[fold] = [
            compute_max_score(tagger, r["text"], r["planted"]) for r in datasets[fold] if r["label"]
        ]
        negative_scores |= {
            name: [compute_max_score(tagger, text) for text in benign_texts[name]]
            for name in FOLDS[fold]
        }
    release_tagger = Tagger(args.output / "all")
    negative_scores |= {
        name: [compute_max_score(release_tagger, text) for text in benign_texts[name]]
        for name in EVALUATION_ONLY_SOURCES
    }
    negative_scores["all of these"] = [
        score for scores in negative_scores.values() for score in scores
    ]
    print("| Threshold | Texts |", " | ".join(map(str, args.thresholds)), "|")
    for metric, by_source in (("recall", positive_scores), ("false positives", negative_scores)):
        for name, scores in by_source.items():
            rates = (
                sum(s > threshold for s in scores) / len(scores) for threshold in args.thresholds
            )
            print(f"| {metric} in {name} | {len(scores):,} |", *(f"{s:.1%} |" for s in rates))


if __name__ == "__main__":
    main()
