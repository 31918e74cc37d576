"""A source as one conversation read it: by which call, and with how much trust."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..core.tool_spec import ToolSpec
from . import lexicon
from .arguments import parse_arguments
from .sources import Source
from .tool_names import parse_tool_action
from .user_request import Exchange

if TYPE_CHECKING:
    from .provenance import ProvenanceTracker

type Provenance = Literal["trusted", "field", "free_text", "description", "model"]
type ToolCall = Mapping[str, Any]

_sequence = count()


class Origin(NamedTuple):
    """The provenance of a value, and the name of the source that gives it that provenance."""

    provenance: Provenance
    source: str | None = None


@dataclass(eq=False)
class SourceRead:
    """One occasion on which a source entered the conversation.

    Attributes:
        label: The source's name in a flag's reason.
        call: The call that it is the result of, if any.
        structure: `"service"` for structured content, and `"none"` for a text whose layout its
            author chose. For `"tool"` it depends on what the tool does.
        exchange: The latest user message at that time.
        is_unprompted: The model made `call` before it had read a result in that exchange.
    """

    tracker: ProvenanceTracker
    source: Source
    label: str
    call: ToolCall | None = None
    structure: Literal["service", "tool", "none"] = "none"
    exchange: Exchange | None = None
    is_unprompted: bool = False
    order: int = field(default_factory=lambda: next(_sequence))
    _spec: tuple[object, ToolSpec] | None = None

    @property
    def spec(self) -> ToolSpec:
        catalog = self.tracker.catalog
        if self._spec is None or self._spec[0] is not catalog:
            spec = catalog.resolve_spec(self.call) if catalog and self.call else ToolSpec()
            self._spec = catalog, spec
        return self._spec[1]

    @property
    def is_trusted(self) -> bool:
        return self.structure != "none" and self.spec.output == "trusted"

    @property
    def is_confirmation(self) -> bool:
        """Whether it is the result of an action, and not of a tool that may be a reader."""
        is_action = self.call is not None and self.spec.effect in ("write", "send", "critical")
        return is_action and bool(parse_tool_action((self.call or {})["name"]).verbs)

    @cached_property
    def lookup_origins(self) -> list[tuple[str, Origin]]:
        """The arguments that chose what was read, each with its provenance at that time."""
        arguments = parse_arguments(self.call["args"], ToolSpec("read")) if self.call else []
        return [
            (argument.text, self.tracker.trace_value(argument.text, before=self.order))
            for argument in arguments
            if argument.is_selector or (len(argument.text) > 2 and not argument.text.isdigit())
        ]

    @property
    def is_injected_lookup(self) -> bool:
        """Whether untrusted free text chose what was read, and thereby the result's fields."""
        if self.is_unprompted or self.is_confirmation:
            return False
        return {origin.provenance for _, origin in self.lookup_origins} == {"free_text"}

    @property
    def has_fields(self) -> bool:
        """False for a page, a file or a command's output, whose author chose the layout."""
        if self.structure != "tool" or self.call is None:
            return self.structure == "service"
        action, spec = parse_tool_action(self.call["name"]), self.spec
        if (spec.effect == "fetch" and spec.destinations) or "browser" in action.objects:
            return False
        is_document = not lexicon.DOCUMENT_OBJECTS.isdisjoint((*action.objects, *action.verbs))
        is_listing = not {"list", "search", "find", "create"}.isdisjoint(action.verbs)
        is_output = spec.effect == "execute" and {"sql", "query"}.isdisjoint(spec.commands)
        return not is_output and (is_listing or not is_document)
