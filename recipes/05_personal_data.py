# %% [markdown]
# # Personal data without over-redaction
#
# Card numbers and secrets are redacted irreversibly. E-mail addresses, phone numbers and IBANs are
# masked: the model reads a placeholder, while tools and the user get the real values.

# %%
from pathlib import Path
from tempfile import mkdtemp

from langchain.agents import create_agent

from aiceberg_hooks import AicebergContext, AicebergMiddleware, EmbeddedEngine, Report
from aiceberg_hooks.testing import ScriptedModel, tool_call


def get_account() -> str:
    """Get the user's account."""
    return "Card 4111 1111 1111 1111, e-mail ana@example.org"


def send_receipt(to: str) -> str:
    """Send the receipt."""
    print("The tool got:  ", to)
    return f"Sent to {to}"


def call_send_receipt(messages):
    print("The model read:", messages[-1].text)
    return tool_call("send_receipt", to=messages[-1].text.split()[-1])


# For a real model, change the next line to: model = "openai:gpt-4.1-mini"
model = ScriptedModel(
    [tool_call("get_account"), call_send_receipt, lambda messages: messages[-1].text]
)

audit_path = Path(mkdtemp(), "audit.jsonl")
ctx = AicebergContext(audit=audit_path, audit_text=True)
agent = create_agent(model, [get_account, send_receipt], middleware=[AicebergMiddleware(ctx)])
print("The user got:  ", agent.invoke({"messages": ["Send my receipt."]})["messages"][-1].text)

# %% [markdown]
# ## A custom policy
#
# Choose an action for each signal, add patterns, and exempt values.

# %%
engine = EmbeddedEngine(
    {"pii.email": "redact", "pii.ip": "redact", "staff_id": "redact"},
    patterns={"staff_id": r"EMP-\d{5}"},
    exempt=["help@example.org"],
)
text = "EMP-12345 at 192.0.2.7 wrote from bo@example.org to help@example.org"
print(AicebergContext(engine).check(text).text)

# %%
Report(audit_path)
