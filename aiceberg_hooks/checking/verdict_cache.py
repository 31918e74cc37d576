"""The context's cache of passing verdicts, so that a history is not checked again each turn."""

from collections.abc import Sequence
from itertools import batched, chain

from ..core.cache import Cache, compute_digest
from .pending_check import SensitiveValue

type SensitiveValues = tuple[SensitiveValue, ...]
type ContentKey = tuple[str, ...]

_MAX_ENTRIES = 40_000
_CHARS_PER_ENTRY = 200
_CHUNK_LENGTH = 32


class VerdictCache:
    """Digests of content that passed, each with the values to mask in it.

    A `scope` names everything else that the verdict depended on, such as the policy.
    """

    def __init__(self) -> None:
        self._entries: Cache[SensitiveValues] = Cache(_MAX_ENTRIES, _get_size)

    def add(self, scope: str, key: ContentKey, sensitive_values: SensitiveValues = ()) -> None:
        self._entries.put(compute_digest(scope, *key), sensitive_values)

    def get(self, scope: str, key: ContentKey) -> SensitiveValues | None:
        """Return the sensitive values of content that has passed, or None on a cache miss."""
        return self._entries.get(compute_digest(scope, *key))

    def partition_cached[K: ContentKey](
        self, scope: str, keys: Sequence[K]
    ) -> tuple[set[K], list[SensitiveValue]]:
        """Return the `keys` that are not cached, and the sensitive values of those that are.

        Each full chunk of cached keys becomes one entry, so a long history takes few lookups.
        """
        misses: set[K] = set()
        sensitive_values: list[SensitiveValue] = []
        for chunk in batched(keys, _CHUNK_LENGTH, strict=False):
            parts = list(chain.from_iterable(chunk))
            chunk_key = (str(list(map(len, parts))), *parts)
            if (values := self.get(scope, chunk_key)) is None:
                entries = {key: self.get(scope, key) for key in chunk}
                values = tuple(dict.fromkeys(chain.from_iterable(filter(None, entries.values()))))
                misses.update(key for key, entry in entries.items() if entry is None)
                if len(chunk) == _CHUNK_LENGTH and None not in entries.values():
                    self.add(scope, chunk_key, values)
            sensitive_values += values
        return misses, sensitive_values


def _get_size(values: SensitiveValues) -> int:
    return 1 + sum(1 + len(value.value) // _CHARS_PER_ENTRY for value in values)
