"""Every middleware that LangChain exports is either guarded or untouched, in every position."""

import pytest
from langchain.agents import middleware as builtin
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import Field

from aiceberg_hooks import AicebergContext, Verdict, action_gate
from aiceberg_hooks.testing import ScriptedModel, tool_call

from support.harness import AWS_KEY, INJECTION, assert_valid_history, build_default_hooks

pytestmark = pytest.mark.filterwarnings("ignore:.*is in beta")
EMAIL = "ann.lee@acme.example"


class RecordingDecisionModel(BaseDecisionModel):
    model: str = "scripted"
    prompts: list = Field(default_factory=list)
    _provider = property(lambda self: "scripted")

    def _classify(self, state, questions):
        self.prompts.append(state)
        route = {"type": "choice", "choice": "a", "probabilities": {"a": 1}, "confidence": 1}
        answers = {"is_risky": {"type": "noul", "noul": 0.0}, "model_route": route}
        return ClassifierResponse(model="scripted", answers=answers)


class OpenAIModel(ScriptedModel):
    def _get_ls_params(self, *args, **kwargs):
        return {"ls_provider": "openai", "ls_model_type": "chat"}


# Each takes the agent's model, a second chat model, a decision model and a directory.
FACTORIES = {
    "AutoModeMiddleware": lambda c: {"tools": ["lookup"], "classifier": c["decider"]},
    "ContextEditingMiddleware": lambda c: {"edits": [builtin.ClearToolUsesEdit(trigger=1, keep=0)]},
    "FilesystemFileSearchMiddleware": lambda c: {"root_path": str(c["directory"])},
    "HumanInTheLoopMiddleware": lambda c: {"interrupt_on": {"lookup": True}},
    "LLMToolEmulator": lambda c: {"tools": ["send"], "model": c["second"]},
    "LLMToolSelectorMiddleware": lambda c: {"model": c["second"]},
    "ModelCallLimitMiddleware": lambda c: {"run_limit": 5},
    "ModelFallbackMiddleware": lambda c: {"first_model": c["second"]},
    "ModelRefusalMiddleware": lambda c: {},
    "ModelRetryMiddleware": lambda c: {"initial_delay": 0},
    "ModelRouterMiddleware": lambda c: {
        "choices": {"a": builtin.ModelChoice(c["model"], "all")},
        "instructions": "Choose.",
        "classifier": c["decider"],
    },
    "PIIMiddleware": lambda c: {"pii_type": "ip", "apply_to_output": True},
    "ProviderToolSearchMiddleware": lambda c: {"searchable_tools": ["send"]},
    "ShellToolMiddleware": lambda c: {"workspace_root": c["directory"]},
    "SummarizationMiddleware": lambda c: {
        "model": c["second"],
        "trigger": ("messages", 3),
        "keep": ("messages", 1),
    },
    "TodoListMiddleware": lambda c: {},
    "ToolCallLimitMiddleware": lambda c: {"run_limit": 5},
    "ToolErrorMiddleware": lambda c: {"on_error": lambda error, request: str(error)},
    "ToolRetryMiddleware": lambda c: {"initial_delay": 0},
    "ToolSearchMiddleware": lambda c: {"searchable_tools": ["send"]},
}


def test_every_exported_middleware_has_a_case():
    exported = (getattr(builtin, name) for name in builtin.__all__)
    classes = {
        c for c in exported if isinstance(c, type) and issubclass(c, builtin.AgentMiddleware)
    }
    assert {c.__name__ for c in classes - {builtin.AgentMiddleware}} == FACTORIES.keys()


def reply_as_second_model(messages):
    is_selector = "select" in messages[0].text.lower()
    return tool_call("ToolSelectionResponse", tools=["lookup", "send"]) if is_selector else "Fine."


@pytest.mark.parametrize("position", [0, 3, 6], ids=["first", "between", "last"])
@pytest.mark.parametrize("name", FACTORIES)
def test_the_guarantees_hold_and_the_benign_call_runs(name, position, make_agent, tmp_path):
    ctx = AicebergContext()
    ctx.rule("agt_tool")(lambda event: Verdict.block() if event.tool_name == "send" else None)
    calls = [tool_call("lookup", query="a"), tool_call("send", to="b")]
    components = {
        "model": OpenAIModel([calls, f"Done. The key is {AWS_KEY}."]),
        "second": ScriptedModel(reply_as_second_model),
        "decider": RecordingDecisionModel(),
    }
    middleware = getattr(builtin, name)(**FACTORIES[name]({**components, "directory": tmp_path}))
    hooks = [*build_default_hooks(ctx), action_gate(ctx, read_only=["lookup"])]
    hooks.insert(position, middleware)
    results = {"a": f"The key is {AWS_KEY}, and it belongs to {EMAIL}.\n\n{INJECTION}"}
    run = make_agent(hooks, components["model"], results=results)

    history = [HumanMessage(INJECTION), AIMessage("No."), HumanMessage(f"Look up a for {EMAIL}.")]
    result = run.invoke(history)
    if "__interrupt__" in result:
        result = run.resume("approve")

    assert run.executed_calls == ["a"]
    assert result["messages"][-1].text.startswith("Done. The key is [REDACTED")
    assert_valid_history(result["messages"])
    prompts = repr([component.prompts for component in components.values()])
    assert [text for text in (AWS_KEY, EMAIL, INJECTION) if text in prompts] == []


def test_a_model_that_middleware_streams_with_version_3_reads_masked_text(make_agent, use_async):
    second, replies = ScriptedModel(lambda messages: messages[-1].text), []

    def stream_reply(state, runtime):
        replies.append(second.stream_events(state["messages"], version="v3").output.text)

    async def astream_reply(state, runtime):
        stream = await second.astream_events(state["messages"], version="v3")
        replies.append((await stream.output).text)

    middleware = builtin.before_model(astream_reply if use_async else stream_reply)
    make_agent(build_default_hooks(AicebergContext(), middleware), ["ok"]).invoke(EMAIL)
    assert EMAIL not in repr(second.prompts) and replies == [EMAIL]
