# %% [markdown]
# # Custom rules, logs and tests
#
# ## Rules
#
# A rule takes an event and returns a verdict or `None`. It works with either engine.

# %%
from pathlib import Path
from tempfile import mkdtemp

import structlog
from langchain.agents import create_agent

from aiceberg_hooks import AicebergMiddleware, Report, Verdict
from aiceberg_hooks.testing import FakeAiceberg, ScriptedModel, tool_call


def read_web(url: str) -> str:
    """Read a page."""
    return "A page about gardening."


def send_mail(text: str) -> str:
    """Send a mail."""
    return "sent"


def build_agent(ctx, model):  # for a real model, pass "openai:gpt-4.1-mini"
    @ctx.rule("agt_tool")
    def flag_mail_after_web_read(event):
        has_read = any(call.name == "read_web" for call in event.calls_run)
        if event.tool_name == "send_mail" and has_read:
            return Verdict.flag("it has read the web")

    @ctx.rule("user_agt", side="output")
    def redact_code_name(event):
        return Verdict.redact(event.text.replace("Falcon", "our next product"))

    return create_agent(model, [read_web, send_mail], middleware=[AicebergMiddleware(ctx)])


# %% [markdown]
# ## Logs
#
# Each check is one structlog record, without the text: `debug` if it passed, `warning` if it was
# blocked, and `info` otherwise.

# %%
structlog.configure(
    wrapper_class=structlog.make_filtering_bound_logger("info"),
    processors=[lambda _, level, r: f"{level}: {r['type']} {r['action']} {r['signals']}"],
)

# %% [markdown]
# ## Testing your agent's guards
#
# The fake server enforces the service's request rules and returns the verdicts that you configure.

# %%
audit_path = Path(mkdtemp(), "audit.jsonl")


def test_the_guards():
    replies = [tool_call("read_web", url="a"), tool_call("send_mail", text="b"), "Try Falcon."]
    with FakeAiceberg() as server:
        agent = build_agent(
            server.context(audit=audit_path, audit_text=True), ScriptedModel(replies)
        )
        *_, mail, answer = agent.invoke({"messages": ["Mail me that page."]})["messages"]

        assert mail.response_metadata["aiceberg"]["signals"] == ["rule.flag_mail_after_web_read"]
        assert answer.text == "Try our next product."
        assert server.open_events == [] and server.violations == []


test_the_guards()

# %%
Report(audit_path)
