"""The `aiceberg-hooks` command."""

from .main import main

__all__ = ["main"]
