"""The effects of Python code, parsed with `ast`."""

import ast
import builtins
import re
import shlex
import sys
import warnings
from collections import Counter

from .analysis import UNKNOWN, Effect, EffectCollector

# Modules whose functions only compute, apart from the methods that are matched by name below.
_PURE_MODULE = re.compile(
    r"(?:__future__|abc|argparse|array|ast|base64|binascii|bisect|calendar|cmath|collections|copy"
    r"|contextlib|csv|dataclasses|datetime|decimal|difflib|enum|fnmatch|fractions|functools|glob"
    r"|hashlib|heapq|hmac|html|io|ipaddress|itertools|json|math|numbers|operator|pathlib|platform"
    r"|pprint|random|re|secrets|shlex|sqlite3|statistics|string|struct|sysconfig|textwrap|time"
    r"|tomllib|traceback|typing|unicodedata|uuid|warnings|zlib|zoneinfo|gzip|codecs|tempfile"
    r"|urllib\.parse|importlib\.metadata|shutil\.(?:which|disk_usage)|socket\.gethostname"
    r"|os\.(?:path|environ|get\w+|listdir|scandir|walk|stat|sep|linesep|name|cpu_count|urandom)"
    r"|sys\.(?!modules|meta_path|_|set|call)\w+"
    r"|dateutil|matplotlib|numpy|pandas|polars|pytz|scipy|seaborn|sklearn|statsmodels|sympy|yaml"
    r")(?:\.|$)"
)
# Modules that reach the system or run code. Each member that is not classified is "unparsed".
_SYSTEM_MODULE = re.compile(
    r"_*(?:os|posix|nt|sys|shutil|subprocess|pty|ctypes|cffi|importlib|runpy|builtins|pickle"
    r"|marshal|code|pdb|timeit|signal|gc|inspect|pkgutil|pydoc|pexpect|sh|pip|ensurepip)_*(?:\.|$)"
)
_NETWORK_FUNCTION = re.compile(
    r"(?:requests|httpx|aiohttp|urllib3?|http\.client|socket|ssl|smtplib|ftplib|imaplib|poplib"
    r"|xmlrpc|webbrowser|websockets?|paramiko|boto3|grpc|dns|asyncio\.open_connection)(?:\.|$)"
)
_SHELL_FUNCTION = re.compile(
    r"os\.(?:system|popen)|subprocess\.(?:run|call|Popen|check_\w+|get\w*output)"
    r"|asyncio\.create_subprocess_shell"
)
_DYNAMIC_CODE = re.compile(
    r"eval|exec|compile|getattr|setattr|globals|locals|vars|breakpoint|__import__|__builtins__"
)
_DYNAMIC_ATTRIBUTE = re.compile(
    r"__(?!(?:name|version|file|doc|init|len)__)\w+__|(?:f|gi|tb|cr)_(?:globals|builtins|frame)"
    r"|attrgetter|methodcaller|read_pickle|unsafe_load|create_subprocess_exec|load_extension"
    r"|eval|sympify|get_type_hints|load_library"
)
# The effect of each function of `os` and `shutil`, and the arguments that are its paths.
_FILE_FUNCTIONS: dict[str, tuple[Effect, slice]] = {
    r"os\.(?:remove|unlink|rmdir|removedirs)|shutil\.rmtree": ("delete", slice(1)),
    r"os\.(?:mkdir|makedirs|truncate|utime)": ("modify", slice(1)),
    r"os\.(?:renames?|replace|link|symlink)|shutil\.move": ("modify", slice(2)),
    r"shutil\.copy\w*": ("modify", slice(1, 2)),
    r"(?:os|shutil)\.ch(?:mod|own)": ("access", slice(1)),
}
_PATH_METHODS: dict[str, Effect] = {
    **dict.fromkeys(["unlink", "rmdir"], "delete"),
    **dict.fromkeys(["write_text", "write_bytes", "touch", "mkdir"], "modify"),
    **dict.fromkeys(["symlink_to", "hardlink_to", "move", "move_into", "copy_into"], "modify"),
    "chmod": "access",
}
_WRITER_METHOD = re.compile(
    r"(?:to|write)_(?:csv|json|excel|parquet|pickle|html|sql|feather|hdf)|save(?:fig|txt|z)?|tofile"
    r"|extractall|FileIO"
)
_READER_METHOD = re.compile(r"read_\w+|scan_\w+|loadtxt|genfromtxt|imread")
_CONSTANT_NAME = re.compile(r"[A-Z_]+|\w*(?:Error|Exception|Expired)|exceptions")
_REEXPORTED_MODULE = re.compile(r".*\._?(?=(?:os|sys|subprocess|shutil|builtins)(?:\.|$))")

_FILE_NAME = "<command>"
warnings.filterwarnings("ignore", category=SyntaxWarning, module=_FILE_NAME)


def _parse_module(source: str) -> ast.Module | None:
    try:
        return ast.parse(source, _FILE_NAME)
    except SyntaxError, ValueError, MemoryError:
        return None


def is_python_source(source: str) -> bool:
    """Return whether `source` is Python. `rm -rf /tmp` is a valid expression, but is not."""
    if (module := _parse_module(source)) is None:
        return False
    nodes = list(ast.walk(module))
    if any(isinstance(node, ast.Call | ast.Import | ast.ImportFrom) for node in nodes):
        return True
    names = [node for node in nodes if isinstance(node, ast.Name)]
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    has_shell_syntax = re.search(r"""\$\(|`|(?:^|[;&|\n]) *+['"]""", source)
    return not has_shell_syntax and all(name.id in assigned for name in names)


def analyze_python(source: str, collector: EffectCollector) -> None:
    """Add the operations of `source`. A reference to a function counts as a call of it."""
    if (module := _parse_module(source)) is None:
        collector.add("unparsed", ["python"])
    else:
        _ModuleAnalyzer(module, collector).analyze()


class _ModuleAnalyzer:
    """Resolves the names in a module through its imports, and classifies each reference."""

    def __init__(self, module: ast.Module, collector: EffectCollector) -> None:
        self._collector = collector
        self._nodes = list(ast.walk(module))
        self._imports: dict[str, str] = {}
        self._values: dict[str, ast.expr | None] = {}  # None unless assigned exactly once
        assigned_values = {
            target: node.value
            for node in self._nodes
            if isinstance(node, ast.Assign)
            for target in node.targets
        }
        for node in self._nodes:
            match node:
                case ast.Import(names):
                    for alias in names:
                        root = alias.name.partition(".")[0]
                        self._add_import(alias.asname or root, alias.name if alias.asname else root)
                case ast.ImportFrom(module_name, names):
                    for alias in names:
                        self._add_import(alias.asname or alias.name, f"{module_name}.{alias.name}")
                case ast.Name(name, ast.Store()):
                    self._values[name] = None if name in self._values else assigned_values.get(node)
                case ast.arg(name) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                    self._values[name] = None
                case (
                    ast.ClassDef(name)
                    | ast.ExceptHandler(name=str(name))
                    | ast.MatchAs(name=str(name))
                ):
                    self._values[name] = None
        use_counts = Counter(node.id for node in self._nodes if isinstance(node, ast.Name))
        for name, value in self._values.items():
            if isinstance(value, ast.List) and use_counts[name] > 2:  # one use may mutate it
                self._values[name] = None

    def _add_import(self, name: str, qualified_name: str) -> None:
        is_rebound = self._imports.setdefault(name, qualified_name) != qualified_name
        is_known = qualified_name.partition(".")[0] in sys.stdlib_module_names or any(
            pattern.match(qualified_name) for pattern in (_PURE_MODULE, _NETWORK_FUNCTION)
        )
        is_opaque = name == "*" and (
            _SYSTEM_MODULE.match(qualified_name) or _NETWORK_FUNCTION.match(qualified_name)
        )
        if is_rebound or is_opaque or not (is_known or self._collector.workspace):
            self._collector.add("unparsed", [qualified_name])

    def analyze(self) -> None:
        calls = {node.func: node for node in self._nodes if isinstance(node, ast.Call)}
        receivers = {node.value for node in self._nodes if isinstance(node, ast.Attribute)}
        for node in self._nodes:
            if isinstance(node, ast.Attribute):
                self._analyze_method(node, calls.get(node))
            if not isinstance(node, ast.Name | ast.Attribute) or node in receivers:
                continue
            if name := self._get_qualified_name(node):
                self._analyze_reference(name, calls.get(node))

    def _get_qualified_name(self, node: ast.expr) -> str | None:
        """Return the dotted name of an imported, built-in or undefined object."""
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        root = node.id if isinstance(node, ast.Name) else ""
        name = ".".join([self._imports.get(root, root), *reversed(attributes)])
        if prefix := _REEXPORTED_MODULE.match(name):  # such as `random._os`
            return name[prefix.end() :]
        # A variable may shadow a built-in in one scope only.
        is_sensitive = root in self._imports or root == "open" or _DYNAMIC_CODE.fullmatch(root)
        return name if root and (is_sensitive or root not in self._values) else None

    def _analyze_reference(self, name: str, call: ast.Call | None) -> None:
        collector, verbs = self._collector, name.split(".")
        arguments = self._evaluate_arguments(call)
        if name in ("open", "io.open", "gzip.open", "codecs.open"):
            return self._analyze_open(call, arguments[0], mode_index=1)
        for pattern, (effect, path_indexes) in _FILE_FUNCTIONS.items():
            if re.fullmatch(pattern, name):
                paths = arguments[path_indexes] or [UNKNOWN]
                return collector.add_file_change(effect, verbs, paths, recursive=effect == "delete")
        if _PURE_MODULE.match(name) and not _DYNAMIC_ATTRIBUTE.fullmatch(verbs[-1]):
            return None
        if not call and len(verbs) > 1 and _CONSTANT_NAME.fullmatch(verbs[-1]):
            return None
        if _SHELL_FUNCTION.fullmatch(name):
            keywords = {k.arg: self._evaluate(k.value) for k in call.keywords} if call else {}
            with collector.change_directory(keywords.get("cwd", ".")):
                collector.analyze(UNKNOWN if "executable" in keywords else arguments[0], "shell")
        elif _NETWORK_FUNCTION.match(name):
            is_proxied = call and any((k.arg or "prox").startswith("prox") for k in call.keywords)
            first_url = next((a for a in arguments if not a.isupper()), UNKNOWN)  # after the method
            collector.add_connection(verbs, [UNKNOWN if is_proxied else first_url])
        elif _SYSTEM_MODULE.match(name) or _DYNAMIC_CODE.fullmatch(verbs[0]):
            collector.add("unparsed", verbs)
        elif not hasattr(builtins, verbs[0]):
            is_imported = any(v.partition(".")[0] == verbs[0] for v in self._imports.values())
            if not (collector.workspace and (is_imported or "*" in self._imports)):
                collector.add("unparsed", verbs)
            if urls := [argument for argument in arguments if re.match(r"\w+://", argument)]:
                collector.add_connection(verbs, urls)

    def _analyze_method(self, node: ast.Attribute, call: ast.Call | None) -> None:
        """Classify a method by its name, since the type of its receiver is unknown."""
        collector, name = self._collector, node.attr
        is_function = isinstance(node.value, ast.Name) and node.value.id in self._imports
        if _DYNAMIC_ATTRIBUTE.fullmatch(name):
            collector.add("unparsed", [name])
        elif name in _PATH_METHODS and not is_function:
            paths = [self._evaluate(node.value)]
            paths += self._evaluate_arguments(call) if "_to" in name or "move" in name else []
            collector.add_file_change(_PATH_METHODS[name], [name], paths)
        elif name in ("rename", "replace") and call and len(call.args) == 1 and not is_function:
            if not call.keywords and (target := self._evaluate(call.args[0])) != UNKNOWN:
                collector.add_file_change("modify", [name], [self._evaluate(node.value), target])
        elif name == "open" and not is_function:
            self._analyze_open(call, self._evaluate(node.value), mode_index=0)
        elif _WRITER_METHOD.fullmatch(name) and call:
            nodes = [*call.args[:1], *(k.value for k in call.keywords if "path" in (k.arg or ""))]
            collector.add_file_change("modify", [name], map(self._evaluate, nodes))
        elif _READER_METHOD.fullmatch(name):
            if urls := [url for url in self._evaluate_arguments(call) if "://" in url]:
                collector.add_connection([name], urls)
        elif name in ("execute", "executemany", "executescript") and call and call.args:
            collector.analyze(self._evaluate(call.args[0]), "sql")

    def _analyze_open(self, call: ast.Call | None, path: str, *, mode_index: int) -> None:
        modes = [UNKNOWN]
        if call and not any(isinstance(argument, ast.Starred) for argument in call.args):
            keywords = [k.value for k in call.keywords if k.arg in ("mode", None)]
            modes = [self._evaluate(n) for n in (*call.args[mode_index:][:1], *keywords)]
        if any(mode.strip("rbt") for mode in modes):
            self._collector.add_file_change("modify", ["open", "write"], [path])

    def _evaluate_arguments(self, call: ast.Call | None) -> list[str]:
        nodes = [*call.args, *(keyword.value for keyword in call.keywords)] if call else []
        return [self._evaluate(node) for node in nodes] or [UNKNOWN]

    def _evaluate(self, node: ast.expr | None) -> str:
        """Return the string or path that `node` evaluates to, with UNKNOWN for run-time parts."""
        self._collector.count_steps(1)
        match node:
            case ast.Constant(str(value)):
                self._collector.count_steps(len(value))
                return value
            case ast.Name(name):
                return self._evaluate(self._values.get(name))
            case ast.JoinedStr(parts):
                return "".join(map(self._evaluate, parts))
            case ast.FormattedValue(value_node, -1, None):
                return self._evaluate(value_node)
            case ast.BinOp(left, ast.Add(), right):
                return self._evaluate(left) + self._evaluate(right)
            case ast.BinOp(left, ast.Div(), right):
                child = self._evaluate(right)
                return child if child.startswith("/") else f"{self._evaluate(left)}/{child}"
            case ast.List(items):  # an argument vector; the spaces keep `+` from joining words
                return f" {shlex.join(map(self._evaluate, items))} "
            case ast.Tuple([host, ast.Constant(int())]):  # a socket address
                return self._evaluate(host)
            case ast.Call(function, [path]) if self._get_qualified_name(function) == "pathlib.Path":
                return self._evaluate(path)
            case ast.Attribute() if self._get_qualified_name(node) == "sys.executable":
                return "python"
        return UNKNOWN
