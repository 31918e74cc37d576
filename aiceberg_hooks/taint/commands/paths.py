"""Classification of file paths, by their text alone. Symbolic links are not resolved."""

import fnmatch
import posixpath
import re
from pathlib import PurePosixPath

_AGENT_OR_CI_NAMES = frozenset(
    (
        *("agents.md", "agents.override.md", "agent.md", "claude.md", "claude.local.md"),
        *("gemini.md", "skill.md", "copilot-instructions.md", ".mcp.json", ".aider.conf.yml"),
        *(".cursorrules", ".windsurfrules", ".clinerules", ".agents", ".claude", ".codex"),
        *(".continue", ".cursor", ".deepagents", ".gemini", ".kiro", ".roo", ".windsurf"),
        *(".github", ".gitlab", ".gitea", ".forgejo", ".circleci", ".buildkite", ".woodpecker"),
        *(".gitlab-ci.yml", ".travis.yml", ".drone.yml", "jenkinsfile", "azure-pipelines.yml"),
        *("bitbucket-pipelines.yml", "cloudbuild.yaml", "buildspec.yml", ".git", ".githooks"),
        *(".husky", ".pre-commit-config.yaml", ".envrc", ".vscode", ".devcontainer"),
    )
)
_GLOB_CHARACTER = re.compile(r"[*?\[]")
_MAX_PATH_LENGTH = 4096


def is_agent_or_ci_file(path: str) -> bool:
    """Return whether `path` instructs agents, or is run by CI, Git or an editor."""
    components = posixpath.normpath(path.replace("\\", "/")).casefold().split("/")
    return not _AGENT_OR_CI_NAMES.isdisjoint(name.rstrip(". ") for name in components)


def get_relative_path(path: str, directory: str) -> PurePosixPath | None:
    """Return the normalized absolute `path` relative to `directory`, or None if it is outside."""
    if len(path) > _MAX_PATH_LENGTH or not f"{path}/".startswith(directory.rstrip("/") + "/"):
        return None
    return PurePosixPath(path[len(directory) :].lstrip("/"))


def may_match_agent_or_ci_file(pattern: PurePosixPath) -> bool:
    """Like `is_agent_or_ci_file`, for a glob pattern that is relative to the workspace."""
    for index, component in enumerate(pattern.parts):
        is_hidden = component.startswith(".")
        # `build/*` and `*/setup.py` are not taken to match `AGENTS.md`.
        is_candidate = is_hidden or (
            component == pattern.name and (not index or component[0] != "*")
        )
        if is_candidate and _GLOB_CHARACTER.search(component):
            names = [name for name in _AGENT_OR_CI_NAMES if name.startswith(".") == is_hidden]
            if fnmatch.filter(names, component.casefold()):
                return True
    return is_agent_or_ci_file(str(pattern))
