"""Loading a user's tools and middleware, for `scan` and `evaluate`."""

import asyncio
import json
import os
import pkgutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool

from ..core.errors import ConfigError


def import_object(option: str, reference: str) -> Any:
    """Import `reference`, as `module:name`, from the working directory or the installed packages.

    Raises:
        ConfigError: The import failed. The error names `option` and `reference`.
    """
    if ":" not in reference:
        raise ConfigError(f"{option} {reference}: expected MODULE:NAME, such as myapp:{option[2:]}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(reference)
    except (Exception, SystemExit) as error:  # the user's module can raise anything
        raise ConfigError(f"{option} {reference}: {type(error).__name__}: {error}") from None


def load_list(option: str, reference: str | None) -> list[Any]:
    """Import a list. None gives no items. A function is not called, since it may be a tool."""
    if reference is None:
        return []
    value = import_object(option, reference)
    if isinstance(value, BaseTool | AgentMiddleware):
        return [value]
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        raise ConfigError(f"{option} {reference}: expected a list, got {type(value).__name__}")
    return list(value)


def load_tools(reference: str | None) -> list[Any]:
    """Import tools, or list those of the servers in an MCP configuration file (`*.json`)."""
    if not (reference and reference.endswith(".json")):
        return load_list("--tools", reference)
    source = reference
    try:
        from langchain.mcp import MCPAdapter  # needs the optional extra langchain[mcp]

        configuration = json.loads(Path(reference).read_bytes())
        servers = configuration.get("mcpServers", configuration)
        # Among several servers, the client skips one that fails, and raises no error.
        for name in servers if len(servers) > 1 else ():
            source = f"{reference}, server {name}"
            asyncio.run(MCPAdapter({"mcpServers": {name: servers[name]}}).list_tools())
        source = reference
        return asyncio.run(MCPAdapter(configuration).list_tools())
    except Exception as error:
        raise ConfigError(f"--tools {source}: {type(error).__name__}: {error}") from None
