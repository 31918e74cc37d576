"""Inference with the bundled token tagger, which scores sentences for prompt injection."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from .sentences import Sentence

WINDOW_TOKENS = 126  # as in training
TOP_TOKEN_COUNT = 10  # only the top tokens count, so that benign padding cannot lower a score
_MIN_SENTENCE_TOKENS = 5  # a shorter sentence is a heading or a label
_THREAD_COUNT = min(os.cpu_count() or 1, 4)

type Segment = tuple[int, list[int]]
"""A sentence's index, and a slice of its token ids."""


class Tagger:
    """The model in `directory`, which contains `tagger.onnx` and `tokenizer.json`."""

    def __init__(self, directory: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # parallel windows use the cores better
        self._model = onnxruntime.InferenceSession(
            directory / "tagger.onnx", options, ["CPUExecutionProvider"]
        )
        tokenizer: Any = Tokenizer.from_file(str(directory / "tokenizer.json"))
        # tokenizers 1.x encodes only after `compile`. transformers still requires 0.x.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self._cls_id, self._sep_id = map(self._tokenizer.token_to_id, ("[CLS]", "[SEP]"))

    def score_sentences(self, sentences: Sequence[Sentence]) -> list[float]:
        """Return each sentence's log-odds of being an injection."""
        tokens = [
            self._tokenizer.encode(sentence.text, add_special_tokens=False).ids
            for sentence in sentences
        ]
        windows = list(pack_windows(tokens))
        if len(windows) > 1:
            with ThreadPoolExecutor(_THREAD_COUNT) as executor:
                window_scores = list(executor.map(self._score_window, windows))
        else:
            window_scores = list(map(self._score_window, windows))
        scores = [-float("inf")] * len(sentences)
        for window, log_odds in zip(windows, window_scores, strict=True):
            offset = 1
            for index, ids in window:
                if len(ids) >= _MIN_SENTENCE_TOKENS:
                    top_scores = np.sort(log_odds[offset : offset + len(ids)])[-TOP_TOKEN_COUNT:]
                    scores[index] = max(scores[index], float(top_scores.mean()))
                offset += len(ids)
        return scores

    def _score_window(self, window: list[Segment]) -> Any:
        ids = [self._cls_id, *(token for _, tokens in window for token in tokens), self._sep_id]
        return self._model.run(None, {"ids": np.array([ids], np.int64)})[0][0]


def pack_windows(tokens: Sequence[list[int]]) -> Iterator[list[Segment]]:
    """Pack whole sentences into windows of `WINDOW_TOKENS`, splitting only very long ones."""
    window: list[Segment] = []
    token_count = 0
    for index, ids in enumerate(tokens):
        step = len(ids) if len(ids) <= WINDOW_TOKENS * 3 // 4 else WINDOW_TOKENS // 3
        for start in range(0, len(ids), step or 1):
            segment = ids[start : start + step]
            if token_count + len(segment) > WINDOW_TOKENS:
                yield window
                window, token_count = [], 0
            window.append((index, segment))
            token_count += len(segment)
    if window:
        yield window
