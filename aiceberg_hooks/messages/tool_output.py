"""Splitting a tool's return value into messages for the model and data for the application."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, ToolMessage, convert_to_messages
from langgraph.types import Command, Send

from .app_data import extract_new_text

type _Transform = Callable[[BaseMessage], BaseMessage]


class ToolOutput:
    """The return value of a tool.

    Args:
        output: A message, a `Command`, or a list of those.
        state: The state that the tool received.

    Attributes:
        messages: The messages in `output` that are not in `state`. A handoff often repeats those.
        writes: The other state updates in `output`, without the values that `state` already has.
        is_handoff: Whether a `Command` in `output` addresses the parent graph.
    """

    def __init__(self, output: Any, state: Mapping[str, Any]) -> None:
        self._output, self._state = output, state
        self.messages: list[BaseMessage] = []
        self.writes: list[dict[str, Any]] = []
        self._payloads: list[Any] = []  # `Send` arguments, and updates that are not dictionaries
        self.is_handoff = False
        if type(output) is ToolMessage:  # the answer to this call, even if it reuses an id
            self.messages.append(output)
            return
        self._map_messages(self._collect_message)
        for item in output if isinstance(output, list) else [output]:
            if isinstance(item, Command):
                self._collect_data(item)

    @property
    def has_data(self) -> bool:
        """Whether the output contains application data: writes, `Send` arguments or artifacts."""
        has_artifact = any(artifact is not None for artifact in self._list_artifacts())
        return bool(self.writes or self._payloads) or has_artifact

    def extract_artifact_text(self) -> str:
        """Return the text in the artifacts of `messages`."""
        return extract_new_text(self._list_artifacts())

    def extract_write_text(self) -> str:
        """Return the text that the writes and the `Send` arguments add to the state."""
        texts = [
            extract_new_text(value, self._state.get(key))
            for write in self.writes
            for key, value in write.items()
        ]
        texts.append(extract_new_text(self._payloads, self._state))
        return "\n".join(filter(None, texts))

    def replace_messages(self, messages: list[BaseMessage]) -> Any:
        """Return the output with `messages` instead of `self.messages`. Its data is unchanged."""
        if all(new is old for new, old in zip(messages, self.messages, strict=True)):
            return self._output
        replacements = iter(messages)
        return self._map_messages(lambda _: next(replacements))

    def _list_artifacts(self) -> list[Any]:
        return [vars(message).get("artifact") for message in self.messages]

    def _collect_message(self, message: BaseMessage) -> BaseMessage:
        self.messages.append(message)
        return message

    def _collect_data(self, command: Command[Any]) -> None:
        self.is_handoff |= command.graph == Command.PARENT
        payloads = [target.arg for target in _to_list(command.goto) if isinstance(target, Send)]
        if not isinstance(command.update, dict):
            payloads.insert(0, command.update)
        elif write := {
            key: value
            for key, value in _drop_messages(command.update).items()
            if not key.startswith("aiceberg") and value is not self._state.get(key)
        }:
            self.writes.append(write)
        self._payloads += (_drop_messages(payload) for payload in payloads if payload is not None)

    def _map_messages(self, transform: _Transform) -> Any:
        """Return the output with `transform` applied to each new message, in order."""

        def map_message(message: BaseMessage) -> BaseMessage:
            is_new = not (isinstance(message, RemoveMessage) or self._is_in_state(message))
            return transform(message) if is_new else message

        def map_update(update: Any) -> Any:
            if not (isinstance(update, dict) and "messages" in update):
                return update
            messages = convert_to_messages(_to_list(update["messages"]))
            return update | {"messages": list(map(map_message, messages))}

        def map_item(item: Any) -> Any:
            if not isinstance(item, Command):
                return map_message(item) if isinstance(item, BaseMessage) else item
            update = map_update(item.update)
            goto = [
                Send(target.node, map_update(target.arg), timeout=target.timeout)
                if isinstance(target, Send)
                else target
                for target in _to_list(item.goto)
            ]
            return replace(item, update=update, goto=goto)

        output = self._output
        return list(map(map_item, output)) if isinstance(output, list) else map_item(output)

    @cached_property
    def _state_messages_by_id(self) -> dict[str | None, BaseMessage]:
        return {message.id: message for message in self._state["messages"]}

    def _is_in_state(self, message: BaseMessage) -> bool:
        stored = None if message.id is None else self._state_messages_by_id.get(message.id)
        return stored is not None and stored.content == message.content


def _drop_messages(update: Any) -> Any:
    if not isinstance(update, dict):
        return update
    return {key: value for key, value in update.items() if key != "messages"}


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
