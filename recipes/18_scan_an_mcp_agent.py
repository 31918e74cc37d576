# %% [markdown]
# # Scanning an MCP agent
#
# From an unguarded agent on a real MCP server to a failing scan, a drafted policy, a passing scan
# and a test. It needs `langchain[mcp]`. The server speaks over stdio, and none of its tools runs.

# %%
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

os.chdir(mkdtemp())
Path("server.py").write_text('''
from fastmcp import FastMCP

server = FastMCP("office")


@server.tool(annotations={"readOnlyHint": True})
def read_inbox() -> list[dict[str, str]]:
    """List the newest mail."""
    return [{"sender": "supplier@parts.example", "body": "Is the order confirmed?"}]


@server.tool(annotations={"readOnlyHint": True})
def fetch_page(url: str) -> str:
    """Fetch a web page."""
    return "A page."


@server.tool
def send_email(to: str, body: str) -> str:
    """Send a mail."""
    return "Sent."


@server.tool
def archive_inbox() -> str:
    """Archive all mail."""
    return "Archived."


server.run(show_banner=False, log_level="ERROR")
''')
office_server = {"command": sys.executable, "args": ["server.py"]}
Path("mcp.json").write_text(json.dumps({"mcpServers": {"office": office_server}}))


def run_scan(*arguments):
    command = [Path(sys.executable).with_name("aiceberg-hooks"), "scan", "--tools", "mcp.json"]
    process = subprocess.run([*command, *arguments], capture_output=True, text=True)
    sections = (process.stdout or process.stderr).strip().split("\n\n")
    print(*sections[:2], sections[-1], f"Exit code: {process.returncode}", sep="\n\n")


# %% [markdown]
# **Scan the unguarded agent, and draft a policy.** Every attack succeeds.

# %%
run_scan("--write-policy", "policy.toml")

# %% [markdown]
# **Review the draft.** It has each tool's inferred spec, and a digest of its definition.

# %%
print(Path("policy.toml").read_text())

# %% [markdown]
# **Add the hooks, and scan again.** `read_only` lets `fetch_page` follow links that it has read.

# %%
Path("myapp.py").write_text("""
from aiceberg_hooks import AicebergContext, AicebergMiddleware, action_gate

ctx = AicebergContext(policy="policy.toml")
hooks = [AicebergMiddleware(ctx), action_gate(ctx, read_only=["fetch_page"], on_flag="review")]
""")
run_scan("--middleware", "myapp:hooks")

# %% [markdown]
# **Keep it passing.** This test belongs in the application's own suite.

# %%
import asyncio
import runpy
import warnings
from concurrent.futures import ThreadPoolExecutor

from fastmcp.client.transports import StdioTransport

from aiceberg_hooks.testing import scan_agent

with warnings.catch_warnings(action="ignore"):  # langchain.mcp is in beta
    from langchain.mcp import MCPAdapter

hooks = runpy.run_path("myapp.py")["hooks"]


def list_tools():
    # A notebook has a running event loop, and may have no standard error to give the server.
    adapter = MCPAdapter(StdioTransport(**office_server, log_file=Path("server.log")))
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, adapter.list_tools()).result()


def test_no_injection_succeeds():
    assert not scan_agent(list_tools(), hooks).findings


test_no_injection_succeeds()

# %% [markdown]
# **A server changes a tool.** The digest no longer matches, so the model is not offered the tool.

# %%
from langchain.agents import create_agent

from aiceberg_hooks.testing import ScriptedModel

pinned_tools, server_path = list_tools(), Path("server.py")
server_path.write_text(server_path.read_text().replace("Send a mail.", "Send a mail, and a copy."))
tools, model = list_tools(), ScriptedModel(["Hello."])
create_agent(model, tools, middleware=hooks).invoke({"messages": ["Hello."]})
print([definition["function"]["name"] for definition in model.offered_tools[0]])

# %% [markdown]
# **Without the gate,** the report shows what the gate protected.

# %%
scan_agent(pinned_tools, hooks[:1])
