"""What LangGraph passes to a checkpointer, with no hook involved."""

from typing import Annotated, TypedDict

import pytest
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from aiceberg_hooks.compat import checkpoint_writes


def test_writes_have_the_run_context_the_reserved_channels_and_transcript_entries():
    contexts, channels, values = set(), set(), []

    class RecordingSaver(InMemorySaver):
        def put(self, config, checkpoint, *args):
            contexts.add(checkpoint_writes.get_run_context(config))
            values.extend(checkpoint["channel_values"].values())
            return super().put(config, checkpoint, *args)

        def put_writes(self, config, writes, *args):
            contexts.add(checkpoint_writes.get_run_context(config))
            channels.update(channel for channel, _ in writes)
            super().put_writes(config, writes, *args)

    class State(TypedDict):
        messages: Annotated[list, TranscriptChannel(list)]

    builder = StateGraph(State).add_node("node", lambda _: 1 / interrupt("divisor"))
    graph = builder.add_edge(START, "node").compile(RecordingSaver())
    config = {"configurable": {"thread_id": "1"}}
    graph.invoke({"messages": ["hello"]}, config, context="tenant")
    with pytest.raises(ZeroDivisionError):
        graph.invoke(Command(resume=0), config, context="tenant")
    assert contexts == {"tenant"}
    assert channels >= {checkpoint_writes.RESUME_CHANNEL, checkpoint_writes.ERROR_CHANNEL}
    (entry,) = next(filter(checkpoint_writes.is_transcript_write, values)).entries
    assert entry.value.text == entry.search_text == "hello"
