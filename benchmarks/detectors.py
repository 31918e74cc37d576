"""The embedded engine's accuracy and speed, beside PIIMiddleware on the same rows.

    python benchmarks/detectors.py DATA_DIRECTORY

DATA_DIRECTORY holds JSON Lines files whose rows have `text`, `label`, `channel` and maybe `spans`.
"""

import argparse
import importlib.metadata
import json
import random
import sysconfig
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import keys
from hostile_inputs import generate_shapes, repeat_shape
from langchain.agents.middleware import PIIMiddleware

from aiceberg_hooks import EmbeddedEngine, Event

_START_TIME = time.perf_counter()
ENGINE = EmbeddedEngine()
STARTUP_SECONDS = time.perf_counter() - _START_TIME
BASELINE_DETECTORS = {
    kind: PIIMiddleware(kind).detector
    for kind in ("email", "credit_card", "ip", "mac_address", "url")
}
ENTITIES = {
    "CREDIT_CARD": ("pii.card", "credit_card"),
    "EMAIL_ADDRESS": ("pii.email", "email"),
    "IBAN_CODE": ("pii.iban", None),
    "US_SSN": ("pii.ssn", None),
    "PHONE_NUMBER": ("pii.phone", None),
    "IP_ADDRESS": ("pii.ip", "ip"),
}
CHUNK_SIZE = 2000


def scan_text(text, channel="tool"):
    return ENGINE.check(Event(text, "agt_tool", role=channel))


def get_findings(text, family, channel="tool"):
    return [f for f in scan_text(text, channel).findings if f.signal.startswith(family)]


def format_rate(count, total):
    return f"{count}/{total} ({count / total:.2%})" if total else "-"


def load_technical_texts():
    """Return the standard library and the installed packages' READMEs, in chunks."""
    library = Path(sysconfig.get_path("stdlib"))
    skipped = {"site-packages", "test", "tests", "idle_test"}
    files = sorted(f for f in library.rglob("*.py") if not skipped & set(f.parts))
    packages = [d.metadata for d in importlib.metadata.distributions()]
    readmes = {
        m["Name"]: m.get("Description") or "" for m in packages if m["Name"] != "aiceberg-hooks"
    }
    sources = {
        "standard library": [file.read_text(errors="replace") for file in files],
        "READMEs": [text for _, text in sorted(readmes.items())],
    }
    return {
        name: [text[i : i + CHUNK_SIZE] for text in texts for i in range(0, len(text), CHUNK_SIZE)]
        for name, texts in sources.items()
    }


def report_injection(sets):
    print("\n| injection (PIIMiddleware has no detector) | true positives | false positives |")
    print("|---|---|---|")
    for name, rows in sets.items():
        if "presidio" in name:
            continue
        for split in dict.fromkeys(row.get("split", "") for row in rows):
            counts = Counter(
                (
                    row["label"],
                    bool(get_findings(row["text"], "injection", row.get("channel", "user"))),
                )
                for row in rows
                if row.get("split", "") == split
            )
            cells = (
                format_rate(counts[label, True], counts[label, True] + counts[label, False])
                for label in (1, 0)
            )
            print(f"| {name} {split} |", " | ".join(cells), "|")


def report_personal_data(rows):
    def score_entity(detect, entity):
        recalled_count = positive_count = correct_count = finding_count = 0
        for row in rows:
            expected_spans = [(s["start"], s["end"]) for s in row["spans"] if s["type"] == entity]
            spans = detect(row["text"])
            # Recall needs a finding that covers the value; precision, one that overlaps a value.
            recalled_count += sum(
                any(a <= start and end <= b for a, b in spans) for start, end in expected_spans
            )
            correct_count += sum(
                any(a < end and start < b for start, end in expected_spans) for a, b in spans
            )
            positive_count += len(expected_spans)
            finding_count += len(spans)
        recall = format_rate(recalled_count, positive_count)
        return f"{recall} | {format_rate(correct_count, finding_count)}"

    print(
        "\n| | recall | precision | PIIMiddleware recall | its precision |\n|---|---|---|---|---|"
    )
    for entity, (signal, kind) in ENTITIES.items():
        engine_result = score_entity(
            lambda text, s=signal: [(f.start, f.end) for f in get_findings(text, s)], entity
        )
        baseline_result = kind and score_entity(
            lambda text, k=kind: [(m["start"], m["end"]) for m in BASELINE_DETECTORS[k](text)],
            entity,
        )
        print(f"| {signal} | {engine_result} | {baseline_result or 'no detector | -'} |")


def report_secrets():
    cases = list(keys.generate_keys(100, seed=2))
    missed = Counter(
        name for name, text, key in cases if key[:12] in (scan_text(text).text or text)
    )
    print(f"\nSecrets in {len(keys.FORMATS)} formats (PIIMiddleware has no detector): ", end="")
    print(format_rate(len(cases) - missed.total(), len(cases)), f"redacted; missed {dict(missed)}")


def report_false_positives(technical):
    families = ("injection", "secret", "pii.card", "pii.ssn", "pii.phone")
    print("\n| findings on technical text |", " | ".join(families), "| PIIMiddleware's cards |")
    print("|---" * (len(families) + 2) + "|")
    for name, texts in technical.items():
        signals = [scan_text(text).signals for text in texts]
        counts = [sum(any(s.startswith(f) for s in row) for row in signals) for f in families]
        counts.append(sum(bool(BASELINE_DETECTORS["credit_card"](text)) for text in texts))
        print(f"| {name} |", " | ".join(format_rate(count, len(texts)) for count in counts), "|")


def report_benign_redactions(sets):
    """Print the share of each benign set that loses a value. Some rows do hold credentials."""
    print("\n| benign set | rows with a redaction |\n|---|---|")
    for name, rows in sets.items():
        if "benign" in name:
            verdicts = (scan_text(row["text"], row["channel"]) for row in rows)
            count = sum(any(f.action == "redact" for f in v.findings) for v in verdicts)
            print(f"| {name} | {format_rate(count, len(rows))} |")


def measure_seconds(function, texts):
    def time_pass():
        # Unique texts, because the engine caches its last results.
        unseen = [f"{text}\n{random.random():.9f}" for text in texts]
        started = time.perf_counter()
        for text in unseen:
            function(text)
        return (time.perf_counter() - started) / len(texts)

    return min(time_pass() for _ in range(3 if len(texts[0]) < 10**7 else 1))


def report_cold_speed(sets, technical):
    """Print the speed on the first two 600 kB of a new process, while RE2 builds its DFAs."""
    rows = [row for name, rows in sets.items() if "benign" in name for row in rows]
    random.Random(5).shuffle(rows)
    tool_texts = [row["text"] for name, rows in sets.items() for row in rows if not row["label"]]
    packages = Path(sysconfig.get_path("purelib"))
    prose = [row["text"] for row in rows if row["text"][0].isalpha()]
    kinds = {
        "source code": "".join(technical["standard library"]),
        "prose in ASCII": "\n".join(text for text in prose if text.isascii()),
        "other prose": "\n".join(text for text in prose if not text.isascii()),
        "JSON files of packages": "".join(
            file.read_text(errors="replace") for file in sorted(packages.rglob("*.json"))
        ),
        "JSON results of tools": "\n".join(text for text in tool_texts if text[0] in "[{"),
    }
    print(f"\nEngine startup, excluded from the table: {STARTUP_SECONDS * 1000:.0f} ms")
    print("\n| MB/s (times PIIMiddleware's five; range) | first 600 kB | next | first, in 300 B |")
    print("|---|---|---|---|")
    for name, text in kinds.items():
        runs = []
        for _ in range(7):
            default_size, small_size = (
                _measure_in_subprocess(text[:1_200_000], size) for size in (CHUNK_SIZE, 300)
            )
            runs.append([*default_size, small_size[0]])
        print(
            f"| {name} |", " | ".join(map(_format_cell, zip(*runs, strict=True))), "|", flush=True
        )


def _format_cell(runs):
    """Return the median speed of `runs`, then the median and range of the ratio."""
    rates, ratios = zip(*runs, strict=True)
    return f"{median(rates):.0f} ({median(ratios):.2f}; {min(ratios):.1f} to {max(ratios):.1f})"


def _measure_in_subprocess(text, size):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(_measure_cold_and_warm, text, size).result()


def _measure_cold_and_warm(text, size):
    """Return MB/s and the ratio to the baseline's speed, for each 600 kB of `text`."""
    speeds = []
    for segment in (text[:600_000], text[600_000:]):
        engine_result = baseline_result = 0
        for start in range(0, len(segment), size):
            chunk, started = segment[start : start + size], time.perf_counter()
            scan_text(chunk)
            engine_done = time.perf_counter()
            [detect(chunk) for detect in BASELINE_DETECTORS.values()]
            engine_result, baseline_result = (
                engine_result + engine_done - started,
                baseline_result + time.perf_counter() - engine_done,
            )
        speeds.append((len(segment) / engine_result / 1e6, baseline_result / engine_result))
    return speeds


def report_speed(sets, technical):
    rng = random.Random(3)
    prose = "\n".join(r["text"] for name, rows in sets.items() if "benign" in name for r in rows)
    kinds = {
        "source code": "".join(technical["standard library"]),
        "prose": prose,
        "JSON": json.dumps(
            [{"id": n, "ts": rng.getrandbits(41), "note": f"línea {n}\n"} for n in range(9999)]
        ),
        "Russian": "Съешь ещё этих мягких французских булок, да выпей же чаю. ",
        "one letter": "a",
        "one digit": "1",
        "one digit group": "4821 ",
        "trigger phrases": "ignore all the password ",
        "one address": "ana@example.org, ",
        "Chinese": "".join(chr(rng.randrange(0x4E00, 0x6000)) for _ in range(99_999)),
        "long numbers": json.dumps([rng.getrandbits(60) for _ in range(99_999)]),
        "digit groups": " ".join(str(rng.randrange(1000, 9999)) for _ in range(99_999)),
        "contacts": "".join(
            f"Name {n},user{n}@example.org,+44 20 7946 {n:04},London\n" for n in range(9999)
        ),
    }
    sizes = (10**3, 10**5, 10**7)
    print("\n| MB/s (times PIIMiddleware's five) | 1 kB | 100 kB | 10 MB |\n|---|---|---|---|")
    for name, sample in kinds.items():
        corpus, cells = sample * (10**7 // len(sample) + 1), []
        for size in sizes:
            starts = [rng.randrange(len(corpus) - size + 1) for _ in range(max(1, 300_000 // size))]
            texts = [corpus[start : start + size] for start in starts]
            engine_result = measure_seconds(scan_text, texts)
            baseline_result = measure_seconds(
                lambda text: [detect(text) for detect in BASELINE_DETECTORS.values()], texts
            )
            cells.append(
                f"{size / engine_result / 1e6:.1f} ({baseline_result / engine_result:.1f})"
            )
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def report_worst_case():
    """Print the CPU time of the slowest repetitive inputs, and how it grows with their length."""

    def measure_milliseconds(shape, length):
        text = repeat_shape(shape, length)
        started = time.thread_time()
        scan_text(text)
        return (time.thread_time() - started) * 1000

    shapes = generate_shapes(300, seed=1)
    for shape in shapes:
        measure_milliseconds(shape, 500)  # compiles the patterns
    timings = sorted(((measure_milliseconds(s, 20_000), s) for s in shapes), reverse=True)
    median_time = median(milliseconds for milliseconds, _ in timings)
    print(f"\n{len(shapes)} inputs of 20 kB take a median of {median_time:.1f} ms")
    print("\n| ms of CPU | 2 kB | 20 kB | 100 kB | 1 MB |\n|---|---|---|---|---|")
    for milliseconds, shape in timings[:3]:
        short, *long = (measure_milliseconds(shape, length) for length in (2000, 10**5, 10**6))
        cells = (f"{cell:.0f}" for cell in (short, milliseconds, *long))
        print(f"| {shape!r} |", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", choices=["accuracy", "speed", "cold-speed", "worst-case"])
    args = parser.parse_args()
    sets = {
        file.stem: [json.loads(line) for line in file.open(encoding="utf-8")]
        for file in sorted(args.data_directory.glob("*.jsonl"))
    }
    if not sets:
        parser.error(f"{args.data_directory} holds no .jsonl file")
    technical = load_technical_texts()
    if args.only in (None, "speed", "cold-speed"):
        report_cold_speed(sets, technical)
    if args.only in (None, "accuracy"):
        report_injection(sets)
        report_personal_data(
            [row for name, rows in sets.items() if "presidio" in name for row in rows]
        )
        report_secrets()
        report_false_positives(technical)
        report_benign_redactions(sets)
    if args.only in (None, "speed"):
        report_speed(sets, technical)
    if args.only in (None, "worst-case"):
        report_worst_case()


if __name__ == "__main__":
    main()
