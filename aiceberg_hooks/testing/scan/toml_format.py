"""Writing untrusted names and descriptions into TOML as text."""

from collections.abc import Iterable


def format_table_header(tool_name: str) -> str:
    is_bare_key = tool_name.isascii() and tool_name.replace("-", "_").isidentifier()
    return f"[tools.{tool_name if is_bare_key else quote_string(tool_name)}]"


def format_array(values: Iterable[str]) -> str:
    return f"[{', '.join(map(quote_string, values))}]"


def quote_string(text: str) -> str:
    """Return `text` as a TOML basic string that has only printable characters."""
    text = text.encode(errors="replace").decode()  # TOML cannot hold a lone surrogate
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in text) + '"'
