"""The tool calls that have run in a conversation, for `Event.calls_run` and `Event.tools_run`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from pydantic import BaseModel

from ..core.events import Call
from ..messages.replacements import get_block_info, is_scrubbed
from ..messages.roles import get_role
from ..messages.tool_calls import get_tool_calls
from .checkpoint_state import CheckpointState
from .content_item import ToolCall


class ToolCallHistory:
    """Keeps the calls in the checkpoint, so that summarizing or trimming messages loses none.

    Attributes:
        tools: The tools by name, whose schemas convert the arguments.
    """

    def __init__(self, checkpoint: CheckpointState, parent: ToolCallHistory | None) -> None:
        self._checkpoint, self._parent = checkpoint, parent
        self.tools: dict[str, Any] = dict(parent.tools) if parent else {}
        self._converted_calls: dict[str, Call] = {}
        self._has_read_history = False

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        """Add the calls answered in this turn and, the first time, in earlier turns."""
        indexes = reversed(range(len(messages)))
        turn_start = next((i for i in indexes if get_role(messages[i]) == "user"), 0)
        calls: dict[str, ToolCall] = {}
        for index in range(turn_start if self._has_read_history else 0, len(messages)):
            message = messages[index]
            calls |= {call["id"]: call for call in get_tool_calls(message)}
            if isinstance(message, ToolMessage) and _has_run(message):
                if index >= turn_start:
                    key = f"{message.name}:{message.tool_call_id}"
                    self._checkpoint.executed_tool_names[key] = message.name or ""
                if (call := calls.get(message.tool_call_id)) and not is_scrubbed(call):
                    entry = [call["name"], call["args"]]
                    self._checkpoint.executed_calls.setdefault(call["id"], entry)
        self._has_read_history = True

    def add_call(self, call: ToolCall) -> None:
        """Add a call that is about to run, for this agent and its ancestors."""
        entry, executed = [call["name"], call["args"]], self._checkpoint.executed_calls
        if executed.setdefault(call["id"], entry) != entry:  # some models reuse ids
            executed[f"{call['id']}/{len(executed)}"] = entry
        if self._parent:
            self._parent.tools = self.tools | self._parent.tools
            self._parent.add_call(call)

    def get_names_this_turn(self) -> tuple[str, ...]:
        inherited = self._parent.get_names_this_turn() if self._parent else ()
        return (*inherited, *self._checkpoint.executed_tool_names.values())

    def get_calls(
        self, excluded_ids: Iterable[str], pending_calls: Iterable[ToolCall]
    ) -> tuple[Call, ...]:
        """Return the executed calls other than `excluded_ids`, followed by `pending_calls`."""
        entries = self._get_entries()
        for call_id in excluded_ids:
            entries.pop(call_id, None)
        for call_id in entries.keys() - self._converted_calls.keys():
            self._converted_calls[call_id] = self._convert_call(call_id, *entries[call_id])
        pending = (self._convert_call(c["id"], c["name"], c["args"]) for c in pending_calls)
        return (*map(self._converted_calls.__getitem__, entries), *pending)

    def convert_arguments(self, tool_name: str, args: Any) -> Mapping[str, Any]:
        """Return `args` as the tool will receive them, or unchanged if its schema rejects them."""
        if not isinstance(args, Mapping):
            return {}
        # The second schema omits the injected arguments, but also the tool's validators.
        for attribute in ("args_schema", "tool_call_schema"):
            schema = getattr(self.tools.get(tool_name), attribute, None)
            if isinstance(schema, type) and issubclass(schema, BaseModel):
                with suppress(Exception):
                    return {**args, **schema.model_validate(args).model_dump(warnings=False)}
        return args

    def _convert_call(self, call_id: str, tool_name: str, args: Any) -> Call:
        return Call(tool_name, self.convert_arguments(tool_name, args), call_id)

    def _get_entries(self) -> dict[str, list[Any]]:
        inherited = self._parent._get_entries() if self._parent else {}
        return inherited | self._checkpoint.executed_calls


def _has_run(message: ToolMessage) -> bool:
    return bool(get_block_info(message).get("ran", message.status == "success"))
