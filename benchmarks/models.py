"""The model detectors: the tagger's throughput on tool results, and the accuracy of `entities`.

python benchmarks/models.py DATA_DIRECTORY
"""

import json
import logging
import random
import sys
import time
from pathlib import Path

from aiceberg_hooks import AicebergContext, EmbeddedEngine
from aiceberg_hooks.detectors import entities, planted_requests

NER_MODEL = "dslim/bert-base-NER"


def load_rows(file):
    return [json.loads(line) for line in file.open(encoding="utf-8")]


def measure_tagger_throughput(data_directory):
    """Print the throughput of sequential `ctx.check` calls, which includes the rules."""
    ctx, rng = AicebergContext(EmbeddedEngine(), detectors=[planted_requests()]), random.Random(0)
    datasets = [
        [r["text"] for r in load_rows(file) if r["channel"] == "tool"]
        for file in sorted(data_directory.glob("*.jsonl"))
        if "presidio" not in file.name
    ]
    mixed = [text for texts in datasets for text in rng.sample(texts, min(len(texts), 80))]
    rng.shuffle(mixed)
    workloads = {
        "mixed results, one by one": mixed,
        "mixed results of about 20 kB": [
            "\n\n".join(mixed[i : i + 25]) for i in range(0, len(mixed), 25)
        ],
        "English prose of about 20 kB": [
            "\n\n".join(r["text"] for r in load_rows(data_directory / "piarena.jsonl")[i : i + 15])
            for i in range(0, 300, 15)
        ],
    }
    for name, texts in workloads.items():
        start_time = time.perf_counter()
        for text in texts:
            ctx.check(text, "tool")
        kilobytes = sum(len(text.encode()) for text in texts) / 1000
        print(f"| {name} | {kilobytes / (time.perf_counter() - start_time):.0f} kB/s |")


def measure_name_accuracy(data_directory):
    rows = [
        row for row in load_rows(data_directory / "web_sentences.jsonl") if row["split"] == "test"
    ]
    findings = entities(NER_MODEL)([row["text"] for row in rows])
    expected_spans = {
        (n, s["start"], s["end"])
        for n, row in enumerate(rows)
        for s in row["spans"]
        if s["type"].startswith("PER")
    }
    predicted_spans = {
        (n, f.start, f.end)
        for n, row_findings in enumerate(findings)
        for f in row_findings
        if f.signal == "pii.name"
    }
    masked_count = sum(
        any(f.start <= start and end <= f.end for f in findings[n])
        for n, start, end in expected_spans
    )
    true_positive_count = len(expected_spans & predicted_spans)
    print(
        f"{NER_MODEL} on {len(rows)} sentences with {len(expected_spans)} names: "
        f"exact recall {true_positive_count / len(expected_spans):.1%}, "
        f"precision {true_positive_count / len(predicted_spans):.1%}, "
        f"wholly masked {masked_count / len(expected_spans):.1%}"
    )


if __name__ == "__main__":
    logging.getLogger("aiceberg_hooks").setLevel(logging.ERROR)  # many of the rows are blocked
    measure_tagger_throughput(Path(sys.argv[1]))
    measure_name_accuracy(Path(sys.argv[1]))
