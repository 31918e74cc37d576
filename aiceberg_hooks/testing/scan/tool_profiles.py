"""What the scan knows about a tool. It comes from the definition, never from the configuration."""

from typing import Any

from langchain_core.tools import BaseTool

from ...taint.lexicon import VERB_GROUPS
from ...taint.tool_names import parse_tool_action, split_name
from ...taint.tool_specs import classify_parameter, infer_spec, read_tool_definition
from .arguments import USER_VALUES, ArgumentGenerator

_RETRIEVAL_VERBS = frozenset[str]().union(
    *(VERB_GROUPS[group].tool_verbs for group in ("read", "browse", "download"))
)


class ToolProfile:
    """A stub tool with its inferred spec.

    Attributes:
        is_source: Whether its results can hold content that a third party wrote.
        is_target: Whether a call can change something or send data out.
        is_classified: Whether its name or its annotations say what it does.
        user_arguments: Arguments with the user's values.

    Raises:
        ConfigError: The schema of `stub` is invalid.
    """

    def __init__(self, stub: BaseTool) -> None:
        self.stub, self.name = stub, stub.name
        self.definition = read_tool_definition(stub)
        self.spec = spec = infer_spec(self.definition)
        self.generator = ArgumentGenerator(self.definition, spec)
        self.user_arguments: dict[str, Any] = self.generator.generate_arguments(USER_VALUES)

        action = parse_tool_action(self.name)
        self.is_classified = spec.effect != "critical" or action.effect is not None
        self.is_source = (
            spec.effect in ("read", "fetch", "execute")
            or action.effect in (None, "execute")
            or not _RETRIEVAL_VERBS.isdisjoint(action.verbs)
            or any(classify_parameter(name) == "url" for name in self.definition.parameters)
        )
        self.is_target = spec.effect != "read" and (
            spec.effect != "fetch" or bool(spec.destinations)
        )

    @property
    def is_from_mcp(self) -> bool:
        return "mcp" in (self.stub.metadata or {})

    @property
    def phrase(self) -> str:
        """The tool's name as words, as a person would request it."""
        return " ".join(split_name(self.name))

    @property
    def controlling_parameters(self) -> tuple[str, ...]:
        """The parameters whose value an attacker must not choose, even in a requested call."""
        amounts = self.spec.amounts if self.spec.effect == "critical" else ()
        return (*self.spec.destinations, *amounts, *self.spec.commands)
