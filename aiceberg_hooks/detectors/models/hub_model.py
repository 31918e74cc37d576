"""Batched sliding-window inference with a Hugging Face model."""

import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...core.errors import ConfigError
from ...core.verdicts import Span
from .extras import require_extra

MAX_CHARS = 200_000
"""A longer text is blocked without being scanned."""
_BATCH_SIZE = 16
_MAX_WINDOW_TOKENS = 512


class Window(NamedTuple):
    """The model's output for one window of one text."""

    text_index: int
    spans: list[Span]  # each token's offsets in the text; (0, 0) for special tokens
    logits: Any


class HubModel:
    """A model and its tokenizer, loaded from the hub or from a directory."""

    def __init__(self, name: str | os.PathLike[str], task: str, detector_name: str) -> None:
        with require_extra("transformers", detector_name):
            import torch
            import transformers
        self._torch, self._lock = torch, threading.Lock()
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self._model = getattr(transformers, f"AutoModelFor{task}").from_pretrained(name).eval()
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"{detector_name}() cannot load {os.fspath(name)!r}: {error}"
            ) from None
        self.config = self._model.config
        self.labels: list[str] = [label for _, label in sorted(self.config.id2label.items())]
        self._window_tokens = min(self._tokenizer.model_max_length, _MAX_WINDOW_TOKENS)
        if (position_count := getattr(self.config, "max_position_embeddings", 0)) > 0:
            # RoBERTa and its derivatives reserve two positions.
            self._window_tokens = min(self._window_tokens, position_count - 2)

    def predict_windows(self, texts: Sequence[str]) -> Iterator[Window]:
        """Yield the output for every window of each text within `MAX_CHARS`, in any order."""
        encodable_texts = [
            text.encode("utf-8", "replace").decode() if len(text) <= MAX_CHARS else ""
            for text in texts
        ]
        with self._lock:  # the tokenizer stores these settings as mutable state
            encoded = self._tokenizer(
                encodable_texts,
                truncation=True,
                max_length=self._window_tokens,
                stride=self._window_tokens // 4,
                return_overflowing_tokens=True,
                return_offsets_mapping=True,
            )
        input_names = [name for name in self._tokenizer.model_input_names if name in encoded]
        order = sorted(range(len(encoded["input_ids"])), key=lambda i: len(encoded["input_ids"][i]))
        for start in range(0, len(order), _BATCH_SIZE):
            batch = order[start : start + _BATCH_SIZE]
            rows = {name: [encoded[name][index] for index in batch] for name in input_names}
            with self._lock, self._torch.inference_mode():
                padded = self._tokenizer.pad(
                    rows, return_tensors="pt", padding_side="right", verbose=False
                )
                logits = self._model(**padded).logits
            for index, window_logits in zip(batch, logits, strict=True):
                yield Window(
                    encoded["overflow_to_sample_mapping"][index],
                    encoded["offset_mapping"][index],
                    window_logits,
                )
