"""The client for the Aiceberg service."""

from .client import HostedEngine
from .settings import Connection, service_is_configured

__all__ = ["Connection", "HostedEngine", "service_is_configured"]
