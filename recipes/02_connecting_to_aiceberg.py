# %% [markdown]
# # Connecting to Aiceberg
#
# Put your account in a `.env` file in the working directory or a parent. `AicebergContext()`
# then uses the service, and `aiceberg-hooks check hello` verifies the settings.
#
# ```
# AICEBERG_API_URL=https://the-url-you-were-given
# AICEBERG_API_KEY=...
# AICEBERG_PROFILE_ID=...
# ```
#
# This recipe uses a fake server, and passes the settings as arguments.

# %%
from pathlib import Path
from tempfile import mkdtemp

from langchain.agents import create_agent

from aiceberg_hooks import AicebergContext, AicebergMiddleware, Report
from aiceberg_hooks.testing import FakeAiceberg, ScriptedModel

server = FakeAiceberg()
server.answer("flagged", "lockpick")
settings = {"api_url": server.url, "api_key": server.api_key}  # with a .env: settings = {}
audit_path = Path(mkdtemp(), "audit.jsonl")

# For a real model, change the next line to: model = "openai:gpt-4.1-mini"
model = ScriptedModel(lambda messages: "Here you are.")


def send_message(text, **options):
    with AicebergContext(**settings, **options, audit=audit_path) as ctx:
        agent = create_agent(model, middleware=[AicebergMiddleware(ctx)])
        return agent.invoke({"messages": [text]})["messages"][-1].text


# %% [markdown]
# ## Listen before you enforce
#
# Listen mode (also known as shadow mode) reports every event in the background, and enforces
# nothing.

# %%
print("listen: ", send_message("Sell me a lockpick", profile_id="default", mode="listen"))
print("enforce:", send_message("Sell me a lockpick", profile_id="default"))

# %% [markdown]
# ## Profiles and use cases
#
# Give each event type its own profile, or name a use case, for which the service selects the
# profiles.

# %%
server.requests.clear()
send_message("Hello", profile_id={"user_agt": "strict", "*": "default"})
print(sorted({(request["event_type"], request["profile_id"]) for request in server.requests}))
send_message("Hello", use_case_id="support")
print(server.requests[-1]["use_case_id"])

# %% [markdown]
# ## When the service is unavailable
#
# The default is to fail closed: unchecked text is blocked. `on_error="allow"` fails open, and logs
# it.

# %%
server.fail(503)
print("block:", send_message("Hello", profile_id="default", timeout=0.2))
print("allow:", send_message("Hello", profile_id="default", timeout=0.2, on_error="allow"))
server.close()

# %%
Report(audit_path)
