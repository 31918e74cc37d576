"""The digest of a tool's definition, which a policy can pin."""

import hashlib
import json

from langchain_core.tools import BaseTool

from .tool_specs import read_tool_definition


def compute_tool_digest(tool: BaseTool) -> str:
    """Return the SHA-256 digest of the name, description, schema and annotations of `tool`."""
    definition = read_tool_definition(tool)
    # The annotations of a tool that is not from MCP share a dictionary with other metadata.
    annotations = {
        key: value
        for key, value in definition.annotations.items()
        if value is not None and (key == "title" or key.endswith("_hint"))
    }
    # The converted schema lacks parts, such as titles, that some providers are sent.
    schema = tool.args_schema if isinstance(tool.args_schema, dict) else definition.schema
    fields = [definition.name, definition.description, schema, annotations]
    serialized = json.dumps(fields, sort_keys=True, separators=(",", ":"), default=str)
    return f"sha256:{hashlib.sha256(serialized.encode()).hexdigest()}"
