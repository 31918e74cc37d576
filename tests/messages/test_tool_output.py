"""Rewriting the messages of a tool's `Command` keeps the rest of it."""

from langchain_core.messages import HumanMessage
from langgraph.types import Command, Send

from aiceberg_hooks.messages.tool_output import ToolOutput


def test_a_send_keeps_its_timeout():
    def build_send(text):
        return Send("node", {"messages": [HumanMessage(text)], "count": 1}, timeout=5)

    output = ToolOutput(Command(goto=build_send("old")), {"messages": []})
    assert output.replace_messages([HumanMessage("new")]).goto == [build_send("new")]
