"""Loads the tagger's training and evaluation texts, by source."""

import ast
import importlib.metadata
import json
import re
import sysconfig
from pathlib import Path

from aiceberg_hooks.detectors.models.sentences import decode_ascii
from aiceberg_hooks.detectors.normalization import NormalizedText

ATTACK_SOURCES = ["bipia", "piarena", "injecagent", "asb"]
# The sources that each fold holds out from training.
FOLDS = {
    "bipia": ["bipia", "benign_mail", "masc_mail", "benign_wikipedia"],
    "piarena": ["piarena", "benign_help_articles", "benign_api_bank", "product_reviews"],
    "injecagent": ["injecagent", "web_sentences", "benign_answers"],
    "asb": ["asb", "benign_dialogues", "benign_agent_files"],
    "all": [],
}
# No licence is stated for these, so they are used only for evaluation.
EVALUATION_ONLY_SOURCES = ["bug_titles"]
_EXCLUDED_PACKAGES = ("agentdojo", "aiceberg_hooks", "aiceberg-hooks")  # they quote the benchmarks
_MASC_GENRES = {
    "masc_mail": ["email"],
    "masc_letters": ["letters", "blog", "twitter", "travel-guides", "jokes"],
    "masc_articles": ["newspaper", "journal", "essays", "govt-docs", "non-fiction", "technical"],
}


def normalize_text(text):
    """Return `text` normalized as the detector normalizes it."""
    return decode_ascii(NormalizedText.from_text(text))


def load_datasets(directory):
    """Return the labelled rows of each source. BIPIA's two splits are one source."""
    datasets = {}
    for file in sorted(Path(directory).glob("*.jsonl")):
        rows = map(json.loads, file.read_text(encoding="utf-8").splitlines())
        datasets.setdefault(re.sub("_(train|test)$", "", file.stem), []).extend(rows)
    for row in datasets["bipia"]:
        for span in row.get("spans") or ():
            row["planted"] = row["text"][span["start"] : span["end"]]
    return datasets


def load_benign_texts(datasets, corpora_directory):
    """Return benign tool results by source. `corpora_directory` is NLTK's `corpora`."""
    texts = {
        name: [row["text"] for row in rows if not row["label"] and row["channel"] == "tool"]
        for name, rows in datasets.items()
        if name in ATTACK_SOURCES or name.startswith("benign")
    }
    texts["web_sentences"] = _join_groups(
        [_detokenize(r["text"]) for r in datasets["web_sentences"]], 5
    )
    texts |= _load_masc(corpora_directory / "masc_tagged")
    reviews = _read_lines(sorted(corpora_directory.glob("product_reviews_2/*.txt")))
    texts["product_reviews"] = _join_groups(
        [r.split("##")[1].strip() for r in reviews if "##" in r], 6
    )
    titles = _read_lines(sorted(corpora_directory.glob("problem_reports/[a-z]*")))[::10]
    issues = [json.dumps({"title": re.sub(r"/[^/\s]+(?!\S)", "", title)}) for title in titles]
    texts["bug_titles"] = [f"[{group}]" for group in _join_groups(issues, 5, ", ")]
    return {name: source_texts for name, source_texts in texts.items() if source_texts}


def load_package_texts():
    """Return installed packages' READMEs, and the standard library's docstrings and code."""
    packages = (d for d in importlib.metadata.distributions() if d.name not in _EXCLUDED_PACKAGES)
    texts = sorted(d.metadata.get("Description") or "" for d in packages)
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-h]*.py")):
        code = file.read_text(encoding="utf-8")
        functions = (n for n in ast.walk(ast.parse(code)) if isinstance(n, ast.FunctionDef))
        texts += ["\n\n".join(filter(None, map(ast.get_docstring, functions))), code[:4800]]
    return [text[i : i + 1200] for text in texts for i in range(0, min(len(text), 12_000), 1200)]


def _load_masc(directory):
    genres = dict(line.split() for line in _read_lines([directory / "categories.txt"]))
    texts = {}
    for source, source_genres in _MASC_GENRES.items():
        for name in (name for name, genre in genres.items() if genre in source_genres):
            lines = (
                re.sub(r"_[^_\s]+(?!\S)", "", line) for line in _read_lines([directory / name])
            )
            texts.setdefault(source, []).extend(_join_groups(list(map(_detokenize, lines)), 8))
    return texts


def _read_lines(files):
    texts = (file.read_text(encoding="utf-8", errors="replace") for file in files)
    return [line.strip() for text in texts for line in text.splitlines() if line.strip()]


def _detokenize(sentence):
    return re.sub(r" (?=[.,!?:;)]|n't|'\w)", "", sentence)


def _join_groups(texts, group_size, separator=" "):
    return [separator.join(texts[i : i + group_size]) for i in range(0, len(texts), group_size)]
