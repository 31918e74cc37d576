"""Evaluation of shell syntax, parsed with tree-sitter, down to invocations of programs."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from .analysis import UNKNOWN, AnalysisLimitError, EffectCollector
from .programs import analyze_assignment, analyze_invocation

_BASH = Language(tree_sitter_bash.language())
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_SEQUENCES = ("program", "compound_statement", "do_group", "subshell", "else_clause")
_ASSIGNMENTS = ("variable_assignment", "variable_assignments", "declaration_command")
_VARIABLE_SETTERS = ("read", "readarray", "mapfile", "getopts", "let", "eval", "source", ".")
_NETWORK_DEVICE = re.compile(r"/dev/(?:tcp|udp)/([^/]*)")
_BRACE_LIST = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_UNESCAPED_SUBSTITUTION = re.compile(r"(?<!\\)(?:\\\\)*+(?:`|\$\()")
# White space that only tree-sitter skips, and strings that arithmetic or `@P` would run as code.
_UNSUPPORTED_SYNTAX = re.compile(r"\r(?!\n)|[\v\f]|\w\[[^\]\n]{0,80}(?:\$\(|`)|@P\}")
_MAX_ITERATION_COUNT, _MAX_PIPE_COUNT, _CHUNK_SIZE = 20, 1000, 256


def analyze_shell(source: str, collector: EffectCollector) -> None:
    """Add the operations of every statement in `source`, whether or not its branch is taken."""
    # tree-sitter splits a word at a line continuation, where the shell joins it.
    source = re.sub(r"(?m)^([^#\n]*[^\s\\#])\\\n(?=\S)", r"\1", source)
    root = _parse_source(source.encode(errors="replace"))
    if root.has_error or _UNSUPPORTED_SYNTAX.search(source):
        collector.add("unparsed", ["shell"])
    _ShellEvaluator(collector).visit(root)


def _parse_source(source: bytes) -> Node:
    """Parse `source` in linear time. tree-sitter's recovery from some errors is quadratic."""
    read_count, max_read_count = 0, len(source) // 2 + 100

    def read_chunk(offset: int, _: object) -> bytes:
        nonlocal read_count
        read_count += 1
        return source[offset : offset + _CHUNK_SIZE] if read_count <= max_read_count else b""

    if source.count(b"|") > _MAX_PIPE_COUNT:
        raise AnalysisLimitError
    Parser(_BASH).parse(read_chunk)
    if read_count > max_read_count:
        raise AnalysisLimitError
    return Parser(_BASH).parse(source).root_node  # its nodes do not depend on `read_chunk`


def _get_text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


class _ShellEvaluator:
    """An abstract interpreter. It tracks literal variables and the possible working directories."""

    def __init__(self, collector: EffectCollector) -> None:
        self._collector = collector
        self._variables: dict[str, str] = {}
        self._assigned_names: list[str] = []
        self._functions: dict[str, Node] = {}
        self._visited_directories = collector.directories

    def visit(self, node: Node, stdin: str | None = None) -> str:
        """Analyze `node` and return its standard output. `stdin` is None if not redirected."""
        self._collector.count_steps(1)
        match node.type:
            case "command":
                return self._visit_command(node, stdin, [])
            case "redirected_statement":
                return self._visit_redirected(node, stdin, [])
            case "pipeline":
                for child in node.named_children:
                    with self._enter_subshell():
                        stdin = self.visit(child, stdin)
                return stdin or ""
            case "list" if any(child.type == "&&" for child in node.children):
                for child in node.named_children:
                    self.visit(child, stdin)
            case "variable_assignment":
                self._assign(*self._evaluate_assignment(node))
            case "subshell" | "command_substitution" | "process_substitution":
                if _get_text(node).startswith("`") and "\\`" in _get_text(node):
                    self._collector.add("unparsed", ["shell"])  # tree-sitter does not nest these
                with self._enter_subshell():
                    return self._visit_children(node, stdin)
            case "for_statement":
                self._visit_for_loop(node, stdin)
            case "while_statement" | "c_style_for_statement":
                self._visit_unbounded_loop(node, stdin)
            case "function_definition":
                if body := node.child_by_field_name("body"):
                    self._functions[_get_text(node.child_by_field_name("name"))] = body
                with self._enter_subshell():
                    self._visit_children(node, stdin)
            case "file_redirect" | "heredoc_redirect" | "herestring_redirect":
                self._apply_redirects([node], UNKNOWN)
            case "unset_command" | "arithmetic_expansion":
                self._visit_children(node, stdin)
                self._forget_variables()
            case "declaration_command" if any(
                child.type not in ("variable_assignment", "variable_name")
                for child in node.named_children
            ):  # options or computed names
                self._visit_children(node, stdin)
                self._forget_variables()
            case "word" | "regex" | "heredoc_content" | "extglob_pattern":
                self._check_literal(_get_text(node))
            case _:
                return self._visit_children(node, stdin)
        return UNKNOWN

    def _visit_children(self, node: Node, stdin: str | None) -> str:
        outputs = []
        for child in node.named_children:
            assigned_count = len(self._assigned_names)
            outputs.append(self.visit(child, stdin))
            # The child may have failed or been skipped, so what it changed is uncertain.
            is_unconditional = node.type in _SEQUENCES and child.type in _ASSIGNMENTS
            is_background = child.next_sibling is not None and child.next_sibling.type == "&"
            if is_background or not (is_unconditional or node.type in _ASSIGNMENTS):
                self._forget_assignments(assigned_count)
            self._collector.directories = self._visited_directories
        return outputs[0] if len(outputs) == 1 else UNKNOWN

    def _assign(self, name: str, value: str) -> None:
        self._variables[name] = value
        self._assigned_names.append(name)

    def _forget_variables(self) -> None:
        self._variables = {"PWD": UNKNOWN}

    def _forget_assignments(self, start_index: int) -> None:
        for name in self._assigned_names[start_index:]:
            self._variables[name] = UNKNOWN
        del self._assigned_names[start_index:]

    @contextmanager
    def _enter_subshell(self) -> Iterator[None]:
        assigned_count, visited = len(self._assigned_names), self._visited_directories
        with self._collector.change_directory("."):
            self._visited_directories = self._collector.directories
            yield
        self._visited_directories = visited
        self._forget_assignments(assigned_count)

    def _visit_for_loop(self, node: Node, stdin: str | None) -> None:
        name = _get_text(node.child_by_field_name("variable"))
        values = self._expand_words(node.children_by_field_name("value"))
        if not 0 < len(values) <= _MAX_ITERATION_COUNT:
            values = [UNKNOWN]
        visited = self._visited_directories
        for value in values * 2 if len(values) == 1 else values:  # a glob may match many files
            self._assign(name, value)
            for body in node.children_by_field_name("body"):
                self.visit(body, stdin)
        if self._visited_directories != visited:
            self._change_directory(UNKNOWN)

    def _visit_unbounded_loop(self, node: Node, stdin: str | None) -> None:
        visited = self._visited_directories
        self._visit_children(node, stdin)
        if self._visited_directories != visited:
            self._change_directory(UNKNOWN)
        self._visit_children(node, stdin)  # with what the first iteration changed

    def _change_directory(self, path: str) -> None:
        self._collector.directories = self._collector.resolve_path(path)
        self._visited_directories |= self._collector.directories

    def _visit_redirected(self, node: Node, stdin: str | None, redirects: list[Node]) -> str:
        """Analyze `node` with `redirects`, which tree-sitter attaches to a list or pipeline."""
        if node.type == "redirected_statement":
            redirects = [c for c in node.named_children if c.type in _REDIRECTS] + redirects
            if body := node.child_by_field_name("body"):
                return self._visit_redirected(body, stdin, redirects)
        elif node.type == "command":
            return self._visit_command(node, stdin, redirects)
        elif node.type == "pipeline":
            for child in node.named_children[:-1]:
                with self._enter_subshell():
                    stdin = self.visit(child, stdin)
            with self._enter_subshell():
                return self._visit_redirected(node.named_children[-1], stdin, redirects)
        elif node.type == "list":
            assigned_count = len(self._assigned_names)
            self.visit(node.named_children[0], stdin)
            if any(child.type == "||" for child in node.children):
                self._forget_assignments(assigned_count)
                self._collector.directories = self._visited_directories
            self._visit_redirected(node.named_children[-1], stdin, redirects)
            if any(child.type == "||" for child in node.children):
                self._collector.directories = self._visited_directories
            return UNKNOWN
        stdin = self._read_redirected_input(redirects, stdin)
        self._apply_redirects(redirects, UNKNOWN)
        return UNKNOWN if node.type == "redirected_statement" else self.visit(node, stdin)

    def _visit_command(self, node: Node, stdin: str | None, redirects: list[Node]) -> str:
        redirects = [c for c in node.named_children if c.type in _REDIRECTS] + redirects
        words = []
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._evaluate_assignment(child)
            elif child.type not in _REDIRECTS:
                words.append(child)
        for redirect in redirects:  # `rm > log file` has the operand `file`
            words += redirect.children_by_field_name("destination")[1:]
            words += redirect.children_by_field_name("argument")
        if any(left.end_byte == right.start_byte for left, right in pairwise(words)):
            self._collector.add("unparsed", ["shell"])  # the shell reads these as one word
        arguments = self._expand_words(words)
        stdin = self._read_redirected_input(redirects, stdin)
        name = node.child_by_field_name("name")
        if re.search(r"\$(?![({]?(?:pwd|PWD|HOME)\b)[\w({@*]|`", _get_text(name)):
            self._collector.add("unparsed", [_get_text(name)])
        while arguments and arguments[0] in ("builtin", "time"):
            del arguments[0]
        output = analyze_invocation(arguments, stdin, self._collector) if arguments else ""
        self._apply_redirects(redirects, output)
        self._apply_builtin(arguments or [""], stdin)
        return output

    def _apply_builtin(self, arguments: list[str], stdin: str | None) -> None:
        """Apply the changes that a command makes to the state of the shell itself."""
        name = arguments[0]
        if name in ("cd", "pushd", "popd"):
            operands = [a for a in arguments[1:] if a not in ("-L", "-P", "--")]
            self._change_directory(operands[0] if operands and operands[0] != "-" else UNKNOWN)
        elif name in ("eval", "command") and any(
            re.search(r"\b(cd|pushd)\b", a) for a in arguments
        ):
            self._change_directory(UNKNOWN)
        if name in _VARIABLE_SETTERS or arguments[:2] == ["printf", "-v"]:
            self._forget_variables()
        if name in self._functions:
            self.visit(self._functions[name], stdin)

    def _read_redirected_input(self, redirects: list[Node], stdin: str | None) -> str | None:
        for redirect in redirects:
            if redirect.type == "herestring_redirect":
                stdin = self._evaluate(redirect.named_children[-1], is_quoted=True)
            elif redirect.type == "heredoc_redirect":
                stdin = self._evaluate_heredoc(redirect)
            elif any(child.type == "<" for child in redirect.children):
                stdin = UNKNOWN
        return stdin

    def _apply_redirects(self, redirects: list[Node], output: str) -> None:
        collector = self._collector
        for redirect in redirects:
            if redirect.type == "heredoc_redirect":  # holds the remainder of its line
                for child in redirect.named_children:
                    if child.type in _REDIRECTS:
                        self._apply_redirects([child], output)
                    elif not child.type.startswith("heredoc_"):
                        collector.directories = self._visited_directories
                        self.visit(child, output if child.type == "pipeline" else None)
                continue
            operator = next((child.type for child in redirect.children if not child.is_named), "")
            for path in self._expand_words(redirect.children_by_field_name("destination")[:1]):
                if device := _NETWORK_DEVICE.match(path):
                    collector.add_connection(["redirect"], [device[1]])
                elif ">" in operator and not (operator == ">&" and path.isdigit()):
                    collector.add_file_change("modify", ["write"], [path])
                    for resolved in collector.resolve_path(path) - {UNKNOWN}:
                        previous = collector.written_files.get(resolved, "")
                        collector.count_steps(len(previous) // 100)
                        collector.written_files[resolved] = f"{previous}{output}\n"

    def _evaluate_heredoc(self, redirect: Node) -> str:
        children = {child.type: child for child in redirect.children}
        body = children.get("heredoc_body")
        if body is None or re.search(r"""['"\\]""", _get_text(children.get("heredoc_start"))):
            return _get_text(body)
        content, parts, offset = body.text or b"", [], 0
        for child in body.named_children:
            if child.type != "heredoc_content":
                parts.append(self._unescape(content[offset : child.start_byte - body.start_byte]))
                parts.append(self._evaluate(child, is_quoted=True))
                offset = child.end_byte - body.start_byte
        return "".join([*parts, self._unescape(content[offset:])])

    def _unescape(self, content: bytes, escapable: str = "$`") -> str:
        text = content.decode(errors="replace")
        self._check_literal(text)
        return re.sub(rf"\\([{escapable}\\])|\\\n", r"\1", text)

    def _check_literal(self, text: str) -> None:
        """tree-sitter misses some substitutions, such as backticks in a here-document."""
        if _UNESCAPED_SUBSTITUTION.search(text):
            self._collector.add("unparsed", ["shell"])

    def _evaluate_assignment(self, node: Node) -> tuple[str, str]:
        name_node, value_node = node.child_by_field_name("name"), node.child_by_field_name("value")
        value = self._evaluate(value_node, is_quoted=True) if value_node else ""
        if name_node and name_node.type == "subscript":
            self.visit(name_node)
        name = _get_text(name_node).partition("[")[0]
        analyze_assignment(name, value, self._collector)
        return name, value if _get_text(node).startswith(f"{name}=") else UNKNOWN

    def _expand_words(self, nodes: Sequence[Node]) -> list[str]:
        words: list[str] = []
        for node in nodes:
            pending = [self._evaluate(node)]
            has_braces = any(
                child.type == "word" and "{" in _get_text(child)
                for parent in (node, *node.named_children)
                for child in (parent, *parent.named_children)
            )
            while pending:
                word = pending.pop()
                self._collector.count_steps(1 + len(word) // 10)
                if has_braces and (braces := _BRACE_LIST.search(word)):
                    prefix, suffix = word[: braces.start()], word[braces.end() :]
                    self._collector.count_steps(braces[1].count(",") * len(word) // 10)
                    pending += [prefix + item + suffix for item in reversed(braces[1].split(","))]
                else:
                    words.append(word)
        return words

    def _evaluate(self, node: Node, *, is_quoted: bool = False) -> str:
        """Return the value of a word after expansion and quote removal."""
        text = _get_text(node)
        self._collector.count_steps(1)
        match node.type:
            case "word" | "number" | "brace_expression" if not node.named_children or "{" in text:
                self._check_literal(text)
                return re.sub(r"(?s)\\(.)", r"\1", text)
            case "raw_string":
                return text[1:-1]
            case "ansi_c_string":
                return _decode_ansi_c(text[2:-1])
            case "string":
                content, parts, offset = (node.text or b"")[:-1], [], 1
                for child in node.named_children:
                    if child.type != "string_content":
                        start = child.start_byte - node.start_byte
                        start += len(child.text or b"") - len((child.text or b"").lstrip())
                        parts.append(self._unescape(content[offset:start], '$`"'))
                        parts.append(self._evaluate(child, is_quoted=True))
                        offset = child.end_byte - node.start_byte
                return "".join([*parts, self._unescape(content[offset:], '$`"')])
            case "concatenation" | "command_name" | "translated_string":
                return "".join(
                    self._evaluate(child, is_quoted=is_quoted) if child.is_named else UNKNOWN
                    for child in node.children
                )
            case "simple_expansion" | "expansion" if re.fullmatch(r"\s*\$\{?\w+\}?", text):
                value = self._get_variable(text.strip().strip("${}"))
            case "command_substitution":
                value = self.visit(node).rstrip("\n")
            case _:
                self.visit(node)
                if node.type == "expansion" and "=" in text:
                    self._forget_variables()
                return UNKNOWN
        self._collector.count_steps(len(value))
        return value if is_quoted or not re.search(r"\s", value) else UNKNOWN

    def _get_variable(self, name: str) -> str:
        if name in self._variables:
            return self._variables[name]
        if name == "PWD" and len(self._collector.directories) == 1:
            return next(iter(self._collector.directories))
        return "~" if name == "HOME" else UNKNOWN


def _decode_ansi_c(text: str) -> str:
    """Decode the escapes of a `$'...'` string."""
    if re.search(r"""\\(?![abfnrtv\\'"]|x[0-9a-fA-F]{2}|[0-3][0-7]{2})""", text):
        return UNKNOWN
    return codecs.decode(text.encode("ascii", "backslashreplace"), "unicode_escape")
