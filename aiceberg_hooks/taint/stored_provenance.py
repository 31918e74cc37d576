"""The part of provenance that checkpoints keep. It has salted digests and offsets, and no text.

Keys: `id` is the salt. `read`, `vouched`, `told` and `asked` are concatenated digests of untrusted
texts, of trusted values, of calls with unstructured results, and of the latest request's verbs.
`documents` has the offsets of retrieved documents in user and system messages. `has_read` was
written by 0.3 for content without a digest.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from .sources import DIGEST_CHARS, ProvenanceIndex

_CONTENT_PREFIX = "outside"  # a digest input: changing it invalidates stored threads


class StoredProvenance:
    """Reads and updates the checkpoint's entry `data` in place."""

    def __init__(self, data: dict[str, Any], index: ProvenanceIndex) -> None:
        self._data, self._compute_digest = data, index.compute_digest
        data.setdefault("id", index.id)
        self._digests = {
            key: _split_digests(data.get(key, "")) for key in ("read", "vouched", "told")
        }
        self._missing_content = set(self._digests["read"])

    @property
    def has_lost_content(self) -> bool:
        """Whether an earlier call of the graph read content that this one has not seen."""
        return bool(self._missing_content or self._data.get("has_read"))

    def record_content(self, text: str) -> str:
        """Record that `text` has been read, and return its digest."""
        digest = self._compute_digest(_CONTENT_PREFIX, text)
        self._missing_content.discard(digest)
        self._add_digests("read", [digest])
        return digest

    def record_trusted(self, keys: Iterable[tuple[str, ...]]) -> None:
        self._add_digests("vouched", (self._compute_digest(*key) for key in keys))

    def is_trusted(self, *key: str) -> bool:
        return self._compute_digest(*key) in self._digests["vouched"]

    def record_request(self, verbs: Iterable[str]) -> None:
        self._data["asked"] = "".join(sorted(map(self._compute_digest, verbs)))

    def is_requested(self, verb: str) -> bool:
        return self._compute_digest(verb) in _split_digests(self._data.get("asked", ""))

    def record_unstructured(self, call_id: str) -> None:
        self._add_digests("told", [self._compute_digest(call_id)])

    def is_unstructured(self, call_id: str) -> bool:
        digests = self._digests["told"]
        return bool(digests) and self._compute_digest(call_id) in digests

    def split_documents(self, text: str, documents: Sequence[str]) -> tuple[str, list[str]]:
        """Return `text` without the retrieved documents in it, and those documents.

        Offsets of `documents` are recorded, because a later process does not have them.
        """
        spans_by_digest = self._data.get("documents", {})
        if not (documents or spans_by_digest):
            return text, []
        digest = self._compute_digest(text)
        spans = {(start, end) for start, end in spans_by_digest.get(digest, ())}
        for document in documents:
            start = text.find(document)
            while start >= 0:
                spans.add((start, start + len(document)))
                start = text.find(document, start + len(document))
        if spans:
            self._data["documents"] = {**spans_by_digest, digest: list(map(list, sorted(spans)))}
        parts, offset = [], 0
        for start, end in sorted(spans):
            parts.append(text[offset:start])
            offset = max(offset, end)
        return "\n".join([*parts, text[offset:]]), [text[start:end] for start, end in sorted(spans)]

    def _add_digests(self, key: str, digests: Iterable[str]) -> None:
        if new_digests := set(digests) - self._digests[key]:
            self._digests[key] |= new_digests
            self._data[key] = self._data.get(key, "") + "".join(sorted(new_digests))


def _split_digests(digests: str) -> set[str]:
    return {digests[i : i + DIGEST_CHARS] for i in range(0, len(digests), DIGEST_CHARS)}
