"""The pipeline's input: a content item, and the checks that are requested for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..checking.pending_check import PendingCheck, SensitiveValue
from ..core.events import EventType, Role, Side
from ..core.verdicts import PASSED, Verdict
from ..messages.replacements import BlockInfo, Refusal, is_unavailable
from ..messages.text import extract_text
from .subscriptions import Boundary, Subscription

type ToolCall = Mapping[str, Any]


@dataclass(eq=False, slots=True)
class CheckRequest:
    """One subscription's request to check a content item.

    Attributes:
        is_new: New content is always reported. Old content is checked only until it has passed.
        is_batchable: If it is old, it may share a request to the engine with other content.
        opens: The event is an input that a later output closes.
        closes: The input that the event closes.
        parent: The event that this one belongs to.
        role: Overrides the item's role.
        includes_call: The event carries the tool's name and arguments.
        prefix: Earlier text that is sent before the item's, and never edited.
    """

    subscription: Subscription
    type: EventType
    side: Side = "input"
    is_new: bool = True
    is_batchable: bool = True
    opens: bool = False
    closes: PendingCheck | None = None
    parent: PendingCheck | None = None
    role: Role | None = None
    includes_call: bool = False
    prefix: str = ""


@dataclass(eq=False, slots=True)
class ContentItem:
    """A value whose text gets one decision. `run_checks` stores the result in its attributes.

    Attributes:
        value: A string, a message's content or plain data. Redactions replace it.
        call: The tool call that it is, or that it is the result of.
        on_edit: What a verdict that edits the text does. `"apply"` applies it. `"redact_only"`
            applies redactions, `"ignore"` skips them, and both block if a span must be removed.
            `"block"` always blocks.
        precheck_verdict: A verdict that is known before any check.
        earlier_calls: The calls before it in the same reply.
        checks: The check that each subscription made.
        review: The flags that a reviewer must decide.
        refusal: Set if the item is blocked, or could not be checked.
    """

    value: Any
    role: Role
    requests: list[CheckRequest]
    call: ToolCall | None = None
    on_edit: Literal["apply", "redact_only", "ignore", "block"] = "apply"
    precheck_verdict: Verdict = PASSED
    earlier_calls: Sequence[ContentItem] = ()

    text: str = field(init=False)
    original_text: str = field(init=False)
    checks: dict[Subscription, PendingCheck] = field(default_factory=dict)
    sensitive_values: tuple[SensitiveValue, ...] = ()
    is_edited: bool = False
    review: Verdict | None = None
    refusal: Refusal | None = None

    def __post_init__(self) -> None:
        self.text = self.original_text = extract_text(self.value)

    @property
    def block_info(self) -> BlockInfo | None:
        return self.refusal.block_info if self.refusal else None

    @property
    def tool_name(self) -> str | None:
        return self.call["name"] if self.call else None

    def get_check(self, boundary: Boundary) -> PendingCheck | None:
        """Return the check that the engine evaluated for `boundary`, if there is one."""
        checks = self.checks.items()
        return next((c for s, c in checks if s.boundary is boundary and not s.evaluate), None)


def select_refusal(items: Iterable[ContentItem]) -> Refusal | None:
    """Return the first refusal among `items`, preferring a block to a failed check."""
    refusals = [item.refusal for item in items if item.refusal]
    return min(refusals, key=lambda refusal: is_unavailable(refusal.block_info), default=None)


def select_unchecked(items: Iterable[ContentItem]) -> list[ContentItem]:
    """Return the `items` whose check failed."""
    return [item for item in items if is_unavailable(item.block_info)]


def find_open_check(items: Sequence[ContentItem], boundary: Boundary) -> PendingCheck | None:
    """Return the last open input at `boundary`, which the next output will close."""
    checks = (item.get_check(boundary) for item in reversed(items))
    return next((check for check in checks if check and check.is_open), None)
