# %% [markdown]
# # Streaming to a client
#
# By default a reply is buffered until it passes its check, and then streams as one chunk. No part
# of a blocked reply is streamed: the client gets the refusal instead.

# %%
from pathlib import Path
from tempfile import mkdtemp

from langchain.agents import create_agent

from aiceberg_hooks import AicebergContext, EmbeddedEngine, Report, output_gate
from aiceberg_hooks.testing import ScriptedModel

audit_path = Path(mkdtemp(), "audit.jsonl")
engine = EmbeddedEngine(phrases=["Falcon"])


def print_stream(answer, **options):
    # For a real model, change the next line to: model = "openai:gpt-4.1-mini"
    model = ScriptedModel([answer])
    ctx = AicebergContext(engine, audit=audit_path, audit_text=True, **options)
    agent = create_agent(model, middleware=[output_gate(ctx)])
    for chunk, _ in agent.stream({"messages": ["What is new?"]}, stream_mode="messages"):
        is_refusal = "aiceberg" in chunk.response_metadata
        print("refusal" if is_refusal else "chunk  ", repr(chunk.text))


benign_answer = "We have a new shop in Oslo, and it opens at nine on every day of the week."
leaking_answer = "We have a new shop in Oslo, and soon Falcon will change everything that you know."
print_stream(benign_answer)
print_stream(leaking_answer)

# %% [markdown]
# ## Windows
#
# `stream="windows"` releases checked chunks while the model generates, and aborts the model call at
# a flag. Released text cannot be recalled, so a client should replace it when a refusal arrives.

# %%
print_stream(benign_answer, stream="windows")
print()
print_stream(leaking_answer, stream="windows")

# %%
Report(audit_path)
