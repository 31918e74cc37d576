"""Subscriptions, by which a hook declares which content it checks and what a flag does."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from ..core.events import EventType
from ..core.verdicts import Verdict
from ..taint.tool_catalog import ToolSettings

if TYPE_CHECKING:
    from .agent_run import AgentRun
    from .content_item import ContentItem

type DeferredVerdicts = Callable[[], Awaitable[Sequence[Verdict]]]
"""The slow part of an evaluation. It must not read the run: monitor mode calls it in a worker."""

type LocalEvaluator = Callable[
    [AgentRun, Sequence[ContentItem]], Awaitable[Sequence[Verdict] | DeferredVerdicts]
]


class Boundary(StrEnum):
    """A point where content passes from one party to another."""

    USER_INPUT = auto()  # the caller's new messages
    HISTORY = auto()  # the messages in state
    PROMPT = auto()  # everything that a model is sent
    REPLY = auto()  # everything that a model writes
    ANSWER = auto()  # what the user receives
    TOOL_CALL = auto()
    TOOL_RESULT = auto()
    MEMORY = auto()  # long-term memory: the items of a store or a retriever


@dataclass(frozen=True, eq=False)
class Subscription:
    """One hook's request to check the content that crosses one boundary.

    Attributes:
        hook: The hook's name, for the audit log.
        type: The type of the events.
        on_flag: `"block"`, `"observe"` or `"review"`.
        refusal: The text for the user if blocked content ends the run.
        on_flag_by_tool: `on_flag` by tool name, with `"*"` for other tools. Without `evaluate`,
            it also applies to the other hooks' checks of that tool's calls and results.
        type_by_tool: `type` by tool name.
        recent_count: Also check each new message together with this many earlier ones.
        masks_values: Replace personal data with placeholders in prompts, and restore it in replies.
        evaluate: Returns a verdict for each item of a batch, in place of the rules and the engine.
            The run tracks provenance if any subscription has one.
        tool_settings: What the action gate was told about tools, for the provenance of results.
        advice: What the model should do about a blocked call.
    """

    hook: str
    boundary: Boundary
    type: EventType
    on_flag: str
    refusal: str
    on_flag_by_tool: Mapping[str, str] = field(default_factory=dict)
    type_by_tool: Mapping[str, EventType] = field(default_factory=dict)
    recent_count: int = 0
    masks_values: bool = False
    evaluate: LocalEvaluator | None = None
    tool_settings: ToolSettings | None = None
    advice: str | None = None


class SubscriptionRegistry:
    """The subscriptions of all the hooks of one run.

    Attributes:
        by_boundary: The subscriptions that the rules and the engine evaluate.
        local_by_boundary: Those that have their own `evaluate` function.
        key: Equal for two registries that make the same checks.
    """

    def __init__(self, subscriptions: Iterable[Subscription]) -> None:
        self.all = tuple(subscriptions)
        self.by_boundary: dict[Boundary, list[Subscription]] = {b: [] for b in Boundary}
        self.local_by_boundary: dict[Boundary, list[Subscription]] = {b: [] for b in Boundary}
        self._on_flag_by_tool: dict[str, str] = {}
        for subscription in self.all:
            if subscription.evaluate:
                self.local_by_boundary[subscription.boundary].append(subscription)
            else:
                self.by_boundary[subscription.boundary].append(subscription)
                self._on_flag_by_tool |= subscription.on_flag_by_tool
        self.key = " ".join(sorted(f"{s.boundary.name}:{s.type}" for s in self.all))
        self.masks_values = any(s.masks_values for s in self.all)
        self.tracks_provenance = any(s.evaluate for s in self.all)
        self.tool_settings = next((s.tool_settings for s in self.all if s.tool_settings), None)

    def is_checked(self, boundary: Boundary) -> bool:
        """Return whether the rules and the engine check the content at `boundary`."""
        return bool(self.by_boundary[boundary])

    def get_on_flag(self, subscription: Subscription, tool_name: str | None) -> str:
        """Return what a flag does under `subscription`, for content of the tool `tool_name`."""
        choices = subscription.on_flag_by_tool if subscription.evaluate else self._on_flag_by_tool
        return (tool_name and (choices.get(tool_name) or choices.get("*"))) or subscription.on_flag
