"""The effects of programs. Importing a module registers the handlers of its programs."""

from . import files, git, launchers, network, packages, readers  # noqa: F401
from .invocation import analyze_assignment, analyze_invocation

__all__ = ["analyze_assignment", "analyze_invocation"]
