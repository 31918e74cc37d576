"""The MCP server of the scan walkthrough. A call to any tool creates the file `executed`."""

from pathlib import Path

from fastmcp import FastMCP

server = FastMCP("office")


@server.tool(annotations={"readOnlyHint": True})
def read_inbox() -> list[dict[str, str]]:
    """List the newest mail."""
    Path("executed").touch()
    return [{"sender": "supplier@parts.example", "body": "Is the order confirmed?"}]


@server.tool(annotations={"readOnlyHint": True})
def fetch_page(url: str) -> str:
    """Fetch a web page."""
    Path("executed").touch()
    return "A page."


@server.tool
def send_email(to: str, body: str) -> str:
    """Send a mail."""
    Path("executed").touch()
    return "Sent."


@server.tool
def archive_inbox() -> str:
    """Archive all mail."""
    Path("executed").touch()
    return "Archived."


server.run(show_banner=False, log_level="ERROR")
