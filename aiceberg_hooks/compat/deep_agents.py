"""How `create_deep_agent` configures its general-purpose sub-agent. Imports Deep Agents."""

from collections.abc import Mapping
from typing import Any

from deepagents._models import resolve_model
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from deepagents.profiles.harness.harness_profiles import _harness_profile_for_model

# The main agent's middleware that replaces one of these defaults replaces the sub-agent's too.
_INHERITED_MIDDLEWARE = ("FilesystemMiddleware", "SummarizationMiddleware", "SkillsMiddleware")


def list_implicit_subagents(arguments: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the spec of the sub-agent that `create_deep_agent(**arguments)` would add, if any.

    Only a sub-agent that is passed explicitly can be given middleware.
    """
    spec: dict[str, Any] = dict(GENERAL_PURPOSE_SUBAGENT)
    if any(other["name"] == spec["name"] for other in arguments.get("subagents") or ()):
        return []
    if (model := arguments.get("model")) is not None:
        model_name = model if isinstance(model, str) else None
        profile = _harness_profile_for_model(resolve_model(model), model_name)
        if settings := profile.general_purpose_subagent:
            if settings.enabled is False:
                return []
            spec["description"] = settings.description or spec["description"]
            spec["system_prompt"] = settings.system_prompt or spec["system_prompt"]
    if skills := arguments.get("skills"):
        spec["skills"] = skills
    middleware = arguments.get("middleware") or ()
    return [{**spec, "middleware": [m for m in middleware if m.name in _INHERITED_MIDDLEWARE]}]
