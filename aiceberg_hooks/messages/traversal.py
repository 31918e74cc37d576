"""The limits that keep a recursive traversal finite on deep, cyclic or heavily shared data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate

from .app_data import iter_texts

type TextCallback = Callable[[str, str], str]
"""Takes a text and the separator that precedes it in the joined text. Returns the new text."""

_MAX_DEPTH = 100
_MAX_VISITS_PER_CONTAINER = 16  # shared references can expand exponentially


class ImmutableContentError(Exception):
    """The callback of a strict traversal changed a text that cannot be rewritten."""


@dataclass(slots=True)
class _VisitRecord:
    """The visits of one method to one container."""

    container: Any  # the reference keeps its id from being reused
    count: int = 0
    is_active: bool = False
    result: Any = None


class Traversal:
    """The state of one traversal. A subclass marks its recursive methods with `limit_recursion`."""

    def __init__(self, callback: TextCallback, strict: bool) -> None:
        self._callback, self._strict = callback, strict
        self._depth = 0
        self._records: dict[tuple[object, int], _VisitRecord] = {}
        self._flattened: dict[int, Any] = {}
        self._has_flattened_change = False

    def visit_text(self, text: str, separator: str) -> str:
        new_text = self._callback(text, separator)
        return text if new_text == text else new_text

    def reject_change_if_strict(self) -> None:
        if self._strict:
            raise ImmutableContentError

    def _visit_flattened(self, container: Any) -> Any:
        text = "\n".join(iter_texts(container, self._flattened))
        if (new_text := self.visit_text(text, "\n")) is not text:
            self.reject_change_if_strict()
            self._has_flattened_change = True
        # After a change, any later container may refer to the original of the changed text.
        return new_text if self._has_flattened_change else container


def limit_recursion[T: Traversal, **P](
    method: Callable[Concatenate[T, Any, P], Any],
) -> Callable[Concatenate[T, Any, P], Any]:
    """Bound a recursive method whose first argument is the value to visit.

    A container that is nested too deeply, or in itself, is visited as one text. If that text
    changes, it replaces the container, or a strict traversal raises `ImmutableContentError`.
    A container that has been visited too often gets the result of its last visit.
    """

    @wraps(method)
    def visit_value(self: T, value: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        if value is None or isinstance(value, str | int | float):
            return method(self, value, *args, **kwargs)
        record = self._records.setdefault((method, id(value)), _VisitRecord(value))
        if record.is_active or self._depth >= _MAX_DEPTH:
            return self._visit_flattened(value)
        if record.count < _MAX_VISITS_PER_CONTAINER:
            record.count, record.is_active = record.count + 1, True
            self._depth += 1
            record.result = method(self, value, *args, **kwargs)
            self._depth -= 1
            record.is_active = False
        return record.result

    return visit_value
