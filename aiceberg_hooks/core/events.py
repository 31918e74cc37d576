"""The input of a check: one text that crosses one boundary."""

import os
import random
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

type EventType = Literal["user_agt", "agt_llm", "agt_tool", "agt_mem", "agt_agt"]
"""A boundary: between the agent and the user, a model, a tool, memory or another agent."""
type Side = Literal["input", "output"]
type Role = Literal["user", "assistant", "tool", "system", "context", "memory", "tool_description"]
"""The author of a text. `system` is the developer; `context` is what middleware adds."""

EVENT_TYPES: tuple[EventType, ...] = get_args(EventType.__value__)
ROLES: tuple[Role, ...] = get_args(Role.__value__)

MAX_CHARS = 16_000_000
"""A longer text is blocked without a scan, with the signal `limit.size`."""

_random = random.Random()  # `os.urandom` would release the GIL for every id
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def generate_id() -> str:
    """Return a unique id. It is predictable, so it must not be used as a secret."""
    return _random.randbytes(12).hex()


@dataclass(slots=True)
class EventCorrelation:
    """The ids that relate an event to others. The engine assigns those named `*event_id`."""

    id: str = field(default_factory=generate_id)
    run_id: str | None = None
    session_id: str | None = None
    thread_id: str | None = None
    agent: str | None = None
    opens: bool = False  # an output will follow and close this input
    session_start: bool = False
    session_sent: threading.Event | None = None  # set once the session's first event is sent
    input_id: str | None = None  # the input that this output closes
    input_event_id: str | None = None
    parent_id: str | None = None
    parent_event_id: str | None = None


class Call(NamedTuple):
    """A tool call in `Event.calls_run`.

    Attributes:
        name: The name of the tool.
        args: The arguments, after conversion by the tool's schema.
        id: The tool call id.
    """

    name: str
    args: Mapping[str, Any]
    id: str


@dataclass(slots=True)
class Event:
    """One text that crosses one boundary. Rules and engines receive it.

    Attributes:
        text: The text to check. The offsets of a `Finding` refer to it.
        type: The boundary: between the agent and the user (`user_agt`), a model (`agt_llm`), a
            tool (`agt_tool`), memory (`agt_mem`) or another agent (`agt_agt`).
        side: `input` for a request, such as a prompt or a tool call; `output` for its response.
        role: The author of the text. `system` is the developer, and `context` is what
            middleware adds to a prompt.
        tool_name: The name of the tool, for a tool call or its result. Otherwise None.
        tool_args: The arguments of that call, after conversion by the tool's schema.
        tool_call_id: The id of that call.
        tools_run: The names of the tools that ran in earlier steps of this turn.
        context: The value that the caller passed to the agent as `context=`.
        link: The ids of this event, its run and session, and the events that it follows.
        calls_run: The calls that ran in this conversation, and those allowed earlier in this step.
        metadata: The fields that `AicebergContext(metadata=...)` gives for this run.
    """

    text: str
    type: EventType
    side: Side = "input"
    role: Role = "user"
    tool_name: str | None = None
    tool_args: Mapping[str, Any] = field(default_factory=dict)
    tool_call_id: str | None = None
    tools_run: tuple[str, ...] = ()
    context: Any = None
    link: EventCorrelation = field(default_factory=EventCorrelation)
    calls_run: Sequence[Call] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @property
    def thread_id(self) -> str | None:
        """The conversation's `thread_id`, if the caller gave one."""
        return self.link.thread_id
