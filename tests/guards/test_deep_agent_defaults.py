"""`guard_deep_agent` offers the same tools and sub-agents as `create_deep_agent`."""

from functools import partial

import pytest
from deepagents import (
    FilesystemMiddleware,
    GeneralPurposeSubagentProfile,
    HarnessProfile,
    create_deep_agent,
)
from deepagents.profiles.harness import harness_profiles

from aiceberg_hooks import AicebergContext, guard_deep_agent
from aiceberg_hooks.testing import ScriptedModel, tool_call

TASK = tool_call("task", description="Look around", subagent_type="general-purpose")


def run_with_and_without_hooks(replies, **arguments):
    """Return, for each of the two agents, the tools and the system prompt of every model call."""
    results = []
    for create in (partial(guard_deep_agent, AicebergContext()), create_deep_agent):
        model = ScriptedModel(replies)
        create(model=model, **arguments).invoke({"messages": ["Hi"]})
        results.append((model.offered_tools, [prompt[0].text for prompt in model.prompts]))
    return results


@pytest.mark.parametrize(
    ("settings", "replies"),
    [
        ({"enabled": False}, ["Done."]),
        ({"description": "Counts sheep.", "system_prompt": "Count."}, [TASK, "Two.", "Done."]),
    ],
)
def test_profile_configures_the_general_purpose_sub_agent(monkeypatch, settings, replies):
    profile = HarnessProfile(general_purpose_subagent=GeneralPurposeSubagentProfile(**settings))
    harness_profiles._ensure_harness_profiles_loaded()
    monkeypatch.setitem(harness_profiles._HARNESS_PROFILES, "scriptedmodel", profile)
    guarded, unguarded = run_with_and_without_hooks(replies)
    assert guarded == unguarded
    assert ("Counts sheep." in repr(guarded)) == ("description" in settings)


def test_general_purpose_sub_agent_inherits_restricted_file_tools():
    middleware = [FilesystemMiddleware(tools=["read_file"])]
    guarded, unguarded = run_with_and_without_hooks([TASK, "No.", "Done."], middleware=middleware)
    assert guarded == unguarded
    assert [tool["function"]["name"] for tool in guarded[0][1]] == ["read_file"]


def test_agent_deletes_its_own_scratch_file():
    write = tool_call("write_file", file_path="/draft_old.txt", content="a draft")
    model = ScriptedModel([write, tool_call("delete", file_path="/draft_old.txt"), "Done."])
    result = guard_deep_agent(AicebergContext(), model=model).invoke({"messages": ["Draft it."]})
    assert result["messages"][-2].text == "Deleted /draft_old.txt"
