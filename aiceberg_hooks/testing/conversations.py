"""Loading recorded conversations, and parsing them into turns and steps."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
    convert_to_messages,
)

from ..core.errors import ConfigError


@dataclass
class Step:
    """One model reply, and the recorded result of each of its tool calls, by call index."""

    reply: AIMessage
    results: dict[int, ToolMessage] = field(default_factory=dict)

    def add_result(self, result: ToolMessage) -> bool:
        """Assign `result` to the first unanswered call with its id. False if there is none."""
        for index, call in enumerate(self.reply.tool_calls):
            if call["id"] == result.tool_call_id and index not in self.results:
                self.results[index] = result
                return True
        return False


@dataclass
class RecordedTurn:
    """One invocation of the agent: its input messages and its steps."""

    inputs: list[BaseMessage] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


@dataclass
class Conversation:
    """A conversation in the form that the replay engine executes."""

    turns: list[RecordedTurn]
    system_prompt: str | None = None

    @classmethod
    def from_messages(cls, messages: Iterable[Any]) -> Self:
        """Parse OpenAI or LangChain `messages`, as objects or as dictionaries.

        Raises:
            ConfigError: A message is malformed. The error gives its number.
        """
        conversation = cls([])
        for number, message in enumerate(messages, 1):
            try:
                conversation._append_message(_convert_message(message))
            except (
                ValueError,
                LookupError,
                TypeError,
                AttributeError,
                NotImplementedError,
            ) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
                raise ConfigError(f"message {number}: {' '.join(cause.split())[:200]}") from None
        return conversation

    @property
    def tool_calls(self) -> list[ToolCall]:
        """All recorded tool calls, in order."""
        return [
            call for turn in self.turns for step in turn.steps for call in step.reply.tool_calls
        ]

    def to_messages(self) -> list[BaseMessage]:
        messages: list[BaseMessage] = (
            [SystemMessage(self.system_prompt)] if self.system_prompt else []
        )
        for turn in self.turns:
            messages += turn.inputs
            for step in turn.steps:
                messages += [step.reply, *step.results.values()]
        return messages

    def iter_prefixes(self) -> Iterator[Conversation]:
        """Yield the conversation up to and including each of its steps."""
        for turn_index, turn in enumerate(self.turns):
            for step_count in range(1, len(turn.steps) + 1):
                last_turn = RecordedTurn(turn.inputs, turn.steps[:step_count])
                yield Conversation([*self.turns[:turn_index], last_turn], self.system_prompt)

    def _append_message(self, message: BaseMessage) -> None:
        steps = self.turns[-1].steps if self.turns else []
        if isinstance(message, SystemMessage) and not self.turns:
            self.system_prompt = "\n\n".join(filter(None, [self.system_prompt, message.text]))
        elif isinstance(message, ToolMessage):
            if not (steps and steps[-1].add_result(message)):
                raise ValueError(f"no preceding tool call has the id {message.tool_call_id!r}")
        elif isinstance(message, AIMessage):
            if not self.turns or (steps and not steps[-1].reply.tool_calls):
                self.turns.append(RecordedTurn())
            self.turns[-1].steps.append(Step(message))
        else:
            if not self.turns or steps:
                self.turns.append(RecordedTurn())
            self.turns[-1].inputs.append(message)


def load_conversations(runs: Iterable[Any] | str | os.PathLike[str]) -> dict[int, Conversation]:
    """Parse `runs`, or the lines of the JSON Lines file at that path, by row number from 1.

    A run is a list of messages, or an object with such a list in `messages`.

    Raises:
        ConfigError: A row is malformed, or the file is empty. The error gives the row's number.
        OSError: The file cannot be read.
    """
    if not isinstance(runs, str | os.PathLike):
        return {number: _parse_run(run, f"run {number}") for number, run in enumerate(runs, 1)}
    conversations = {}
    try:
        with open(runs, encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    conversations[number] = _parse_run(json.loads(line), f"{runs}, row {number}")
    except UnicodeDecodeError:
        raise ConfigError(f"{runs} is not UTF-8") from None
    except json.JSONDecodeError, RecursionError:
        cause = "the line is not one JSON value; JSON Lines has one conversation on each line"
        raise ConfigError(f"{runs}, row {number}: {cause}") from None
    if not conversations:
        raise ConfigError(f"{runs} contains no conversations")
    return conversations


def _parse_run(run: Any, location: str) -> Conversation:
    messages = run.get("messages") if isinstance(run, Mapping) else run
    if not (isinstance(messages, list | tuple) and messages):
        raise ConfigError(f'{location}: expected a list of messages, or an object with "messages"')
    try:
        return Conversation.from_messages(messages)
    except ConfigError as error:
        raise ConfigError(f"{location}, {error}") from None


def _convert_message(message: Any) -> BaseMessage:
    if isinstance(message, Mapping):
        # `messages_to_dict` nests the fields in "data"; OpenAI may omit "content" beside calls.
        fields = message["data"] if set(message) == {"type", "data"} else message
        message = {"content": "", **fields}
    # A repeated message id would replace the earlier message in the agent's state.
    return convert_to_messages([message])[0].model_copy(update={"id": None})
