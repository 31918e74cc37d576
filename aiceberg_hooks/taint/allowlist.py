"""The values that the developer trusts: the action gate's `allow=`."""

import re
from collections.abc import Iterable

from ..core.errors import require_names
from ..messages.urls import Destination, find_destinations, parse_hostname


class Allowlist:
    """Addresses, hosts, numbers and other values. In a pattern, `*` matches any non-space text."""

    def __init__(self, patterns: Iterable[str]) -> None:
        patterns = {pattern.strip().lower() for pattern in require_names("allow=", patterns)}
        self._destinations = {
            destination
            for pattern in patterns
            if "*" not in pattern
            for destination in find_destinations(pattern)
        }
        others = [pattern for pattern in patterns if "@" not in pattern]
        self._patterns = {
            "email": _compile_patterns(pattern for pattern in patterns if "@" in pattern),
            "host": _compile_patterns(map(_parse_host_pattern, others)),
            "number": _compile_patterns(re.sub(r"[^\w*]", "", pattern) for pattern in others),
        }
        self._values = _compile_patterns(pattern.lstrip("#@") for pattern in patterns)

    def has(self, destination: Destination) -> bool:
        return destination in self._destinations or bool(
            self._patterns[destination.kind].fullmatch(destination.key)
        )

    def has_value(self, value: str) -> bool:
        """Return whether `value`, which is no address, host or number, is allowed."""
        return bool(self._values.fullmatch(value.strip().lower().lstrip("#@")))


def _parse_host_pattern(pattern: str) -> str:
    if "*" not in pattern:
        return parse_hostname(pattern)
    return re.sub(r"^(?:[a-z+]+://)?(?:www\.)?|[:/].*", "", pattern)


def _compile_patterns(patterns: Iterable[str]) -> re.Pattern[str]:
    alternatives = (re.escape(pattern).replace(r"\*", r"\S*") for pattern in patterns if pattern)
    return re.compile("|".join(alternatives) or "(?!)")
