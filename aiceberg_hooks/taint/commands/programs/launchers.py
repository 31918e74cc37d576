"""Programs that run other programs or source code."""

import posixpath
import re

from ..analysis import UNKNOWN
from .arguments import parse_arguments
from .invocation import (
    Invocation,
    analyze_assignment,
    analyze_invocation,
    analyze_script,
    analyze_unknown_program,
    register_programs,
)

# The options that take a value, and the number of operands before the command.
_WRAPPERS = {
    "sudo": ("u g h p C D R T U user group chdir", 0),
    "doas": ("u", 0),
    "env": ("u C S unset chdir split-string", 0),
    "nice": ("n adjustment", 0),
    "ionice": ("c n", 0),
    "timeout": ("s k signal kill-after", 1),
    "stdbuf": ("i o e", 0),
    "time": ("f o format output", 0),
    "exec": ("a", 0),
    "flock": ("w E", 1),
    "taskset": ("", 1),
    "strace": ("o e p s", 0),
    **dict.fromkeys(["command", "nohup", "setsid", "busybox", "coproc", "xvfb-run"], ("", 0)),
}


@register_programs(" ".join(_WRAPPERS))
def _analyze_wrapper(call: Invocation) -> str | None:
    value_options, operand_count = _WRAPPERS[call.name]
    parsed = call.parse(value_options, stop_at_operand=True)
    command = parsed.operands[operand_count:]
    if call.name == "command" and parsed.has_option("v V"):
        return None
    while command and (command[0] == "-" or re.match(r"\w+=", command[0])):
        name, _, value = command.pop(0).partition("=")
        analyze_assignment(name, value, call.collector)
    if call.name == "env" and parsed.has_option("S split-string"):
        call.collector.analyze(" ".join(parsed.get_values("S split-string") + command), "shell")
    elif command[:1] == ["-c"] or (call.name == "sudo" and parsed.has_option("s i shell login")):
        return call.delegate(["sh", "-c", " ".join(command).removeprefix("-c ") or UNKNOWN])
    if call.name in ("time", "strace"):
        call.write(parsed.get_values("o output"))
    with call.collector.change_directory(posixpath.join(".", *parsed.get_values("C D chdir"))):
        return call.delegate(command)


@register_programs("xargs")
def _analyze_xargs(call: Invocation) -> None:
    parsed = call.parse("I n P L d E s a arg-file max-args max-procs", stop_at_operand=True)
    stdin = UNKNOWN if call.stdin is None or parsed.has_option("a d arg-file") else call.stdin
    items = [UNKNOWN] if re.search(r"""['"\\]""", stdin) else stdin.split()
    command = parsed.operands or ["echo"]
    placeholders = parsed.get_values("I") or (["{}"] if parsed.has_option("i replace") else [])
    if not placeholders:
        analyze_invocation(command + items, None, call.collector)
        return
    for line in [UNKNOWN] if UNKNOWN in items else stdin.splitlines():
        call.collector.count_steps(len(line) * sum(map(len, command)) // 100)
        analyze_invocation(
            [w.replace(placeholders[0], line) for w in command], None, call.collector
        )


@register_programs("eval watch trap parallel su")
def _analyze_evaluator(call: Invocation) -> None:
    """Analyze a program whose arguments are shell source."""
    match call.name:
        case "eval":
            words = call.arguments
        case "watch":
            words = call.parse("n interval", stop_at_operand=True).operands
        case "trap":
            words = call.parse().operands[:-1][:1]
        case "su":
            words = call.parse("c command").get_values("c command") or [UNKNOWN]
        case _:
            words = [*call.parse("j jobs", stop_at_operand=True).operands, UNKNOWN]
    if words != ["-"]:
        call.collector.analyze(" ".join(words), "shell")


# The language of each interpreter, the options that hold source, and other options with a value.
_INTERPRETERS = {
    **dict.fromkeys(["sh", "bash", "zsh", "dash", "ksh", "ash"], ("shell", "", "o O rcfile")),
    **dict.fromkeys(["source", "."], ("shell", "", "")),
    **dict.fromkeys(["python", "pypy", "ipython"], ("python", "c", "m W X")),
    **dict.fromkeys(["node", "nodejs"], ("javascript", "e p eval print", "r require import")),
    **{name: (name, "e E", "I") for name in ("perl", "ruby", "lua", "rscript", "osascript")},
    **{name: (name, "c r command", "") for name in ("php", "fish", "pwsh", "powershell")},
}


@register_programs(" ".join(_INTERPRETERS))
def _analyze_interpreter(call: Invocation) -> str | None:
    language, source_options, value_options = _INTERPRETERS[call.name]
    if language == "python":
        for index, argument in enumerate(call.arguments[:8]):
            if module := re.fullmatch(r"-[BIOSEsu]*m(.*)", argument):
                return call.delegate([*filter(None, [module[1]]), *call.arguments[index + 1 :]])
            if not re.fullmatch(r"-[^c]+|\w+(?:[:=].*)?", argument):
                break
    arguments = [re.sub(r"^\+(?=[a-zA-Z]+$)", "-", argument) for argument in call.arguments]
    parsed = parse_arguments(arguments, f"{source_options} {value_options}", stop_at_operand=True)
    sources = parsed.get_values(source_options)
    if language == "shell" and parsed.has_option("c"):
        sources = parsed.operands[:1]
    elif not sources and parsed.operands[:1] not in ([], ["-"]) and not parsed.has_option("s"):
        analyze_script(call, parsed.operands[0], language)
        analyze_unknown_program(Invocation(call.name, parsed.operands[1:], None, call.collector))
    elif not sources and call.stdin is not None:
        sources = [call.stdin]
    elif parsed.has_option("test"):
        analyze_unknown_program(call)
    elif not sources and call.arguments not in (["-V"], ["-v"]):
        call.add("unparsed")  # it reads its source from an inherited standard input
    for source in sources:
        with call.collector.change_directory("."):
            call.collector.analyze(source, language)
    return None
