"""Calling one agent from another."""

from langchain.tools import tool


def wrap_agent_as_tool(child):
    @tool
    def delegate(task: str) -> str:
        """Ask a colleague."""
        return child.invoke({"messages": [task]})["messages"][-1].text

    return delegate
