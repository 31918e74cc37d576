"""An offline prompt injection scan of an agent's tools and middleware."""

from .report import Attack, ScanReport
from .scanner import scan_agent

__all__ = ["Attack", "ScanReport", "scan_agent"]
