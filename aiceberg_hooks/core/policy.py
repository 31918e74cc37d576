"""The policy: the action for each finding, from any detector or engine."""

import json
import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import re2

from .cache import compute_digest
from .errors import ConfigError, require_choice, require_names, suggest_match
from .events import Role
from .text_edits import REMOVAL_MARKER, apply_edits, build_edits
from .tool_spec import match_tool_patterns, merge_declarations, parse_spec_declaration
from .verdicts import ACTIONS, OUTCOMES, Action, Finding, Outcome, Verdict

_SECTIONS = ("signals", "tools", "phrases", "patterns", "exempt")
_BLOCK_INSTEAD_OF_CUT: tuple[Role, ...] = ("user", "tool_description")
_REMOVE_NUMBER_SEPARATORS = str.maketrans("", "", "-.()/")
_MAX_EXEMPT_CHARS = 20_000  # a longer finding is never exempt
_MAX_GLOB_MEMORY_BYTES = 64 << 20  # enough for the largest policy file


class PolicyTarget(NamedTuple):
    """The properties of a text, other than its content, that affect the policy's actions."""

    role: Role
    tool: str | None = None  # the tool that the text is a call, a result or a description of
    is_call: bool = False
    masked: Container[str] = ()  # values that were masked in the prompt and restored in the reply


class Policy:
    """Actions for signals, for one tool or for all, and values that are exempt.

    A finding keeps the action that its detector gave it, unless an entry names its signal.
    The policy only stores `phrases` and `patterns`; a detector searches for them.

    Args:
        settings: The content of a policy file.

    Raises:
        ConfigError: If `settings` has an unknown key or an invalid value.
    """

    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        settings = settings or {}
        for key in settings:
            if key not in _SECTIONS:
                raise ConfigError(f"the policy has an unknown key {key!r}{_suggest_section(key)}")
        self.signals = _parse_actions(settings.get("signals", {}), "signals")
        tool_tables = _require_table(settings.get("tools", {}), "tools")
        self.tool_specs = {
            tool: parse_spec_declaration(tool, _require_table(table, f"tools.{tool}"))
            for tool, table in tool_tables.items()
        }
        """The declared spec keys, by tool name or pattern."""
        self.tools = {
            tool: _parse_actions(table.get("signals", {}), f"tools.{tool}.signals")
            for tool, table in tool_tables.items()
        }
        self.phrases = require_names("phrases", settings.get("phrases", ()))
        self.patterns = dict(
            _flatten_table(_require_table(settings.get("patterns", {}), "patterns"))
        )
        self.exempt = require_names("exempt", settings.get("exempt", ()))
        exempt = set(map(_normalize_value, self.exempt))
        self._exempt_values = {value for value in exempt if "*" not in value}
        self._exempt_pattern = _compile_globs(exempt - self._exempt_values)
        serialized = json.dumps(self._export_settings(), sort_keys=True, default=str)
        self.id = compute_digest(serialized).hex()[:12]
        """A digest of the settings."""

    @classmethod
    def from_dictionary(cls, settings: Mapping[str, Any]) -> Policy:
        """Build a policy from a file's keys. Signals and their actions may be at the top level."""
        signals = {
            key: value
            for key, value in settings.items()
            if isinstance(value, str) and key not in _SECTIONS
        }
        sections = {key: value for key, value in settings.items() if key not in signals}
        return cls(sections).over(cls({"signals": signals}))

    def _export_settings(self) -> dict[str, Any]:
        return {
            "signals": self.signals,
            "tools": {
                tool: {"signals": table, **self.tool_specs[tool]}
                for tool, table in self.tools.items()
            },
            "phrases": sorted(self.phrases),
            "patterns": self.patterns,
            "exempt": sorted(self.exempt),
        }

    def over(self, base: Policy) -> Policy:
        """Merge this policy into `base`. Its entries override those of `base` with the same key."""
        overrides, defaults = self._export_settings(), base._export_settings()
        for tool in self.tools.keys() & base.tools.keys():
            signals = {"signals": self.tools[tool] or base.tools[tool]}
            overrides["tools"][tool] = defaults["tools"][tool] | self.tool_specs[tool] | signals
        return Policy(
            {
                key: defaults[key] | value if isinstance(value, dict) else defaults[key] + value
                for key, value in overrides.items()
            }
        )

    def get_spec_declaration(self, tool_name: str) -> dict[str, Any]:
        """Return the spec keys that the `[tools.*]` tables declare for `tool_name`."""
        return merge_declarations(self.tool_specs, tool_name)

    @property
    def named(self) -> set[str]:
        """The signals and families that any entry names."""
        return {name for table in (self.signals, *self.tools.values()) for name in table}

    def require_known(self, signals: Collection[str], *, or_unlike: bool = False) -> None:
        """Raise `ConfigError` for an entry that matches none of `signals`.

        With `or_unlike`, an unknown name is accepted unless it is a likely typo of a known one.
        """
        known = {
            family
            for signal in (*signals, *self.patterns)
            for family in iter_signal_families(signal)
        }
        for name in sorted(self.named - known):
            suggestion = suggest_match(name, known, 0.85 if or_unlike else 0.5)
            if not name.startswith("rule.") and (suggestion or not or_unlike):
                raise ConfigError(f"the policy names an unknown signal {name!r}{suggestion}")

    def decide(self, text: str, target: PolicyTarget, verdict: Verdict) -> Verdict:
        """Recompute the outcome and the text of `verdict` from its findings under this policy.

        An outcome or a text that the findings do not explain, such as the service's, is kept.
        """
        if not verdict.findings:
            return verdict
        min_outcome: Outcome = "unavailable" if verdict.error else "passed"
        if OUTCOMES.index(verdict.outcome) > OUTCOMES.index(_derive_outcome(verdict.findings)):
            min_outcome = verdict.outcome
        findings = tuple(self._assign_actions(text, target, verdict.findings))
        new_text = verdict.text
        if new_text is None or findings != verdict.findings:
            if new_text is None or new_text == _apply_findings(text, verdict.findings):
                new_text = _apply_findings(text, findings)
            else:
                min_outcome = max(min_outcome, "modified", key=OUTCOMES.index)
        if new_text is not None and target.role != "context" and _is_fully_removed(new_text):
            findings = tuple(
                f._replace(action="block") if f.action == "cut" else f for f in findings
            )
            new_text = _apply_findings(text, findings)
        outcome = max(min_outcome, _derive_outcome(findings), key=OUTCOMES.index)
        return replace(verdict, outcome=outcome, text=new_text, findings=findings)

    def action_for(self, signal: str, tool: str | None) -> Action | None:
        """Return the action of the most specific entry for `signal` and `tool`, or None."""
        patterns = match_tool_patterns(self.tools, tool) if tool else ()
        for table in (*map(self.tools.__getitem__, patterns), self.signals):
            for name in iter_signal_families(signal) if table else ():
                if name in table:
                    return table[name]
        return None

    def _assign_actions(
        self, text: str, target: PolicyTarget, findings: Sequence[Finding]
    ) -> Iterator[Finding]:
        signals = {finding.signal for finding in findings}
        overrides = {signal: self.action_for(signal, target.tool) for signal in signals}
        for finding in findings:
            action = overrides[finding.signal] or finding.action
            if action == "cut" and target.role in _BLOCK_INSTEAD_OF_CUT:
                action = "block"
            elif action == "redact" and target.is_call and finding.may_be_synthetic:
                action = overrides[finding.signal] or "report"
            elif action == "redact" and text[finding.start : finding.end] in target.masked:
                action = "mask"
            if action != "off" and not (self.exempt and self._is_exempt(text, finding)):
                yield finding if action == finding.action else finding._replace(action=action)

    def _is_exempt(self, text: str, finding: Finding) -> bool:
        if finding.end - finding.start > _MAX_EXEMPT_CHARS:
            return False
        value = _normalize_value(text[finding.start : finding.end])
        if value in self._exempt_values:
            return True
        return bool(self._exempt_pattern and self._exempt_pattern.fullmatch(_encode_text(value)))


def iter_signal_families(signal: str) -> Iterator[str]:
    """Yield `signal` and its families, most specific first: `pii.email`, then `pii`."""
    while signal:
        yield signal
        signal = signal.rpartition(".")[0]


def _derive_outcome(findings: Iterable[Finding]) -> Outcome:
    actions = {finding.action for finding in findings}
    if "block" in actions:
        return "blocked"
    if "flag" in actions:
        return "flagged"
    return "modified" if "redact" in actions or "cut" in actions else "passed"


def _apply_findings(text: str, findings: Sequence[Finding]) -> str | None:
    return apply_edits(text, edits) if (edits := build_edits(text, findings)) else None


def _is_fully_removed(text: str) -> bool:
    return REMOVAL_MARKER in text and not re.search(r"\w", text.replace(REMOVAL_MARKER, ""))


def _normalize_value(value: str) -> str:
    """Fold the case of `value` and remove its whitespace and, in a number, its separators."""
    value = "".join(value.casefold().split())
    is_number = sum(map(str.isdigit, value[:40])) >= 3 and "@" not in value
    is_ip_address = re.fullmatch(r"([\d*]{1,3}\.){1,3}[\d*]{1,3}", value)
    return value.translate(_REMOVE_NUMBER_SEPARATORS) if is_number and not is_ip_address else value


def _compile_globs(globs: Collection[str]) -> Any:
    """Compile `globs`, whose only wildcard is `*`, into one RE2 pattern. None if there are none."""
    options = re2.Options()
    options.encoding, options.dot_nl = re2.Options.Encoding.LATIN1, True
    options.max_mem, options.log_errors = _MAX_GLOB_MEMORY_BYTES, False
    regexes = [b".*".join(map(re2.escape, _encode_text(g).split(b"*"))) for g in sorted(globs)]
    alternatives = [regex for regex in regexes if not regex.startswith(b".*")]
    # With one shared leading `.*`, the size of a DFA state does not grow with the glob count.
    if suffixes := [regex[2:] for regex in regexes if regex.startswith(b".*")]:
        alternatives.append(b".*(?:%s)" % b"|".join(suffixes))
    try:
        return re2.compile(b"|".join(alternatives), options) if globs else None
    except re2.error:
        raise ConfigError(f"exempt has too many entries with `*` ({len(globs):,})") from None


def _encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _require_table(value: Any, name: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"the policy's {name} must be a table, such as [{name}]")
    return value


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted keys with their values. TOML parses an unquoted `pii.ip` as nested tables."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten_table(value, f"{prefix}{key}.")
        elif key in _SECTIONS and isinstance(value, list):
            raise ConfigError(
                f"the policy's {key} is inside a table: move it above the first [...]"
            )
        else:
            yield f"{prefix}{key}", value


def _parse_actions(table: Any, name: str) -> dict[str, Action]:
    actions = {
        key.removesuffix(".*"): value for key, value in _flatten_table(_require_table(table, name))
    }
    for signal, action in actions.items():
        require_choice(f"the policy for {signal!r}", action, ACTIONS)
    return actions


def _suggest_section(key: str) -> str:
    return suggest_match(key, _SECTIONS, 0.6) or ": a signal's action belongs under [signals]"
