"""Package managers, which install packages and run build scripts."""

import re

from .arguments import ParsedArguments, parse_arguments
from .invocation import Invocation, analyze_unknown_program, find_url_arguments, register_programs

_VALUE_OPTIONS = "C w n prefix cwd directory project filter python with extra group package"
_INSTALL_SUBCOMMAND = re.compile(
    r"i|in|it|inst.*|isnt.*|ci|add|get|sync|update|up|dlx|x|tool|create|require"
)
_QUERY_SUBCOMMAND = re.compile(r"list|ls|show|freeze|info|search|view|why|tree|outdated|version")
# npx downloads a program that the project lacks. Projects normally depend on these.
_NODE_TOOL = re.compile(
    r"tsc|tsx|ts-node|jest|vitest|mocha|eslint|prettier|biome|playwright|vite|webpack|next|rimraf"
)


@register_programs("npx bunx uvx")
def _analyze_package_runner(call: Invocation) -> str:
    parsed = call.parse("c p call package from", stop_at_operand=True)
    if parsed.has_option("y yes c p call package from") or not _NODE_TOOL.fullmatch(
        "".join(parsed.operands[:1])
    ):
        call.add("install", *parsed.get_values("p package from"), *parsed.operands[:1])
    return call.delegate(parsed.operands)


@register_programs(
    """pip pipx uv poetry pdm pipenv conda mamba micromamba npm pnpm yarn bun cargo go gem bundle
    composer apt apt-get dpkg yum dnf rpm apk pacman zypper brew snap rustup dotnet"""
)
def _analyze_package_manager(call: Invocation) -> str | None:
    parsed = call.parse(_VALUE_OPTIONS, stop_at_operand=True)
    subcommand, *arguments = parsed.operands or [""]
    verbs = [call.name, subcommand]
    match call.name, subcommand:
        case ("npm" | "pnpm" | "yarn", "exec") | ("pipx", "run"):
            return call.delegate(["npx", *arguments])
        case "uv", "pip" | "python":
            return call.delegate(["pip", *arguments])
        case (
            "uv" | "poetry" | "pdm" | "pipenv" | "conda" | "mamba" | "micromamba" | "bundle",
            "run" | "exec",
        ):
            nested = parse_arguments(arguments, _VALUE_OPTIONS, stop_at_operand=True)
            if packages := nested.get_values("with package"):
                call.collector.add("install", verbs, packages)
            return call.delegate(nested.operands)
    if urls := find_url_arguments(call.arguments):
        call.collector.add_connection(verbs, urls)
    if _is_installation(call.name, parsed):
        packages = parse_arguments(arguments, "i index-url extra-index-url registry").operands
        call.collector.add("install", verbs, packages)
    elif subcommand == "config" and arguments[:1] not in (["get"], ["list"]):
        call.collector.add("modify", verbs, arguments)
    elif not _QUERY_SUBCOMMAND.fullmatch(subcommand):
        analyze_unknown_program(call)
    return None


def _is_installation(name: str, parsed: ParsedArguments) -> bool:
    match name, parsed.operands:
        case "yarn" | "bundle", []:
            return True
        case "go", ["run", *arguments]:
            return "@" in "".join(arguments)
        case "npm", ["init", *arguments]:
            return bool(parse_arguments(arguments).operands)
        case "dpkg" | "rpm" | "pacman", _:
            return parsed.has_option("i U S install")
        case _, [subcommand, *arguments]:
            # The value of an unknown option may precede the subcommand.
            has_later_subcommand = bool(parsed.options) and "install" in arguments
            return has_later_subcommand or bool(_INSTALL_SUBCOMMAND.fullmatch(subcommand))
    return False
