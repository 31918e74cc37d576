"""Programs that only read, unless an option or a script makes them write."""

import re
from itertools import takewhile

from ..analysis import NEW_TEMPORARY_PATH, UNKNOWN
from .arguments import parse_arguments
from .invocation import Invocation, register_programs

# The parts of a sed script that are not commands: substitutions, addresses, labels and text.
_SED_LITERAL = re.compile(
    r"[sy]([^\w\s\\])(?:(?:\\.|(?!\1)[^\\\n])*+\1){2}[gpiImM\d]*|/(?:\\.|[^/\\\n])*+/"
    r"|[:btT] *\w*|[aic](?:\\\n|.)*"
)
_MAX_SED_SCRIPT_LENGTH = 2000


@register_programs(
    """: [ test true false exit return break continue shift set shopt wait sleep read cd pushd popd
    ls dir stat file du df head tail wc nl od hexdump strings cut tr paste join column fold fmt rev
    tac comm cmp diff expand seq expr bc cal less more jq md5sum sha1sum sha256sum sha512sum shasum
    cksum base64 base32 basename dirname realpath readlink whoami id groups uname arch nproc uptime
    free ps pgrep top lsof lscpu lsblk netstat ss which whereis type printenv locale tty clear
    yes zcat zgrep jobs umask ulimit getconf nvidia-smi deactivate json.tool"""
)
def _analyze_reader(call: Invocation) -> None:
    return None


@register_programs("echo printf cat pwd mktemp")
def _evaluate_output(call: Invocation) -> str | None:
    match call.name, call.arguments:
        case "cat", [] | ["-"]:
            return call.stdin
        case "pwd", _ if len(call.collector.directories) == 1:
            return next(iter(call.collector.directories))
        case "mktemp", [] | ["-d"]:
            return NEW_TEMPORARY_PATH
        case "echo", words if not re.search(r"^-|\\", " ".join(words)):
            return " ".join(words)
        case "printf", [text] if not re.search(r"%|\\[^n]", text):
            return text.replace("\\n", "\n")
    return None


@register_programs("grep egrep fgrep rg ag")
def _analyze_search(call: Invocation) -> str | None:
    parsed = call.parse("A B C m g t include exclude exclude-dir")
    if parsed.has_option("pre pager hostname-bin"):
        call.add("unparsed")
    if parsed.has_option("l files-with-matches") and not parsed.has_option("e f"):
        patterns = parsed.get_values("include g") or ["*"]
        return "\n".join(f"{d}/{p}" for d in parsed.operands[1:9] or ["."] for p in patterns[:8])
    return None


@register_programs("sort tree")
def _analyze_output_option(call: Invocation) -> None:
    parsed = call.parse("o output")
    call.write(parsed.get_values("o output"))
    if parsed.has_option("compress-program"):
        call.add("unparsed")


@register_programs("uniq xxd")
def _analyze_output_operand(call: Invocation) -> None:
    call.write(call.parse("f s w" if call.name == "uniq" else "c g l s").operands[1:])


@register_programs("yq")
def _analyze_yq(call: Invocation) -> None:
    if (parsed := call.parse()).has_option("i inplace"):
        call.write(parsed.operands[1:])


@register_programs("date hostname")
def _analyze_system_setting(call: Invocation) -> None:
    parsed = call.parse("d date r I")
    is_setting = parsed.has_option("s set") if call.name == "date" else bool(parsed.operands)
    if is_setting:
        call.add("modify")


@register_programs("sed")
def _analyze_sed(call: Invocation) -> None:
    arguments = ["-i" if re.match(r"-i.", a) else a for a in call.arguments if a]
    parsed = parse_arguments(arguments, "e f expression file")
    scripts = parsed.get_values("e expression")
    files = parsed.operands if scripts else parsed.operands[1:]
    for script in scripts or parsed.operands[:1]:
        if len(script) > _MAX_SED_SCRIPT_LENGTH or re.search(
            f"[ewW{UNKNOWN}]",
            _SED_LITERAL.sub("", script),  # `e` runs a command, `w` writes a file
        ):
            call.add("unparsed")
    if parsed.has_option("f file"):
        call.add("unparsed")
    if parsed.has_option("i in-place"):
        call.write(files)


@register_programs("awk gawk mawk")
def _analyze_awk(call: Invocation) -> None:
    parsed = call.parse("F v f i e")
    program = re.sub(r'"(?:\\.|[^"\\\n])*+"?', '""', "".join(parsed.operands[:1]))
    statements = [s.partition("print")[2] for s in re.split(r"[;{}\n]", program)]
    has_output_redirect = any(re.search(r">|(?<!\|)\|(?!\|)", s) for s in statements)
    has_command = re.search(rf"system\s*\(|getline|@load|/inet|{UNKNOWN}", "".join(parsed.operands))
    if has_output_redirect or has_command or parsed.has_option("f i e"):
        call.add("unparsed")


@register_programs("find")
def _analyze_find(call: Invocation) -> str:
    arguments = [a for a in call.arguments if a not in ("-H", "-L", "-P")]
    root_count = next((i for i, a in enumerate(arguments) if a[:1] in "-(!"), len(arguments))
    roots, patterns, is_filtered = arguments[:root_count] or ["."], list[str](), False
    remaining, is_negated = iter(arguments[root_count:]), False

    def list_matches() -> list[str]:
        call.collector.count_steps(len(roots) * (len(patterns) + 1))
        return [f"{root}/{p}" for root in roots for p in (patterns if is_filtered else ["*"])]

    for argument in remaining:
        if argument in ("-name", "-iname") and not is_negated:
            patterns.append(next(remaining, "*"))
            is_filtered = True
        elif argument in ("-o", "-or", ","):
            patterns += [] if is_filtered else ["*"]
            is_filtered = False
        elif argument == "-delete":
            matches = list_matches()
            call.collector.add_file_change("delete", ["find", "delete"], matches, recursive=True)
        elif argument in ("-exec", "-execdir", "-ok", "-okdir"):
            command = list(takewhile(lambda word: word not in (";", "+"), remaining))
            for path in list_matches():
                call.delegate([word.replace("{}", path) for word in command])
        elif argument.startswith(("-fprint", "-fls")):
            call.write([next(remaining, UNKNOWN)])
        is_negated = argument in ("!", "-not") or (is_negated and argument == "(")
    return UNKNOWN if "-printf" in arguments else "\n".join(list_matches())
