"""Structural rules for the package and the test tree."""

import ast
import re
from pathlib import Path

import aiceberg_hooks

from support.harness import HOOKS
from support.paths import REPOSITORY_ROOT

PACKAGE_DIRECTORY = Path(aiceberg_hooks.__file__).parent
LAYERS = "core compat detectors engines audit checking messages taint runtime boundaries"
LAYERS = [*LAYERS.split(), "context", "hooks", "guards", "testing", "cli"]


def iter_modules():
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        parts = path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts
        if parts != ("__init__",):
            yield parts, path.read_text()


def test_each_package_imports_only_from_lower_layers():
    for parts, source in iter_modules():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                target = (node.module or node.names[0].name).split(".")[0]
                assert LAYERS.index(target) <= LAYERS.index(parts[0]), (parts, target)
            assert not getattr(node, "module", None) or "aiceberg_hooks" not in node.module


def test_no_shared_mechanism_names_a_hook():
    names = re.compile("|".join([*(hook.__name__ for hook in HOOKS), "action_gate"]))
    exempt = ("hooks", "testing", "cli")  # the scan tells the user which hook to add
    assert [p for p, text in iter_modules() if p[0] not in exempt and names.search(text)] == []


def test_each_module_and_class_has_a_docstring():
    trees = {parts: ast.parse(source) for parts, source in iter_modules()}
    assert [
        (parts, getattr(node, "name", ""))
        for parts, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ] == []


def test_no_test_module_imports_another():
    violations = [
        (path.name, ast.unparse(node))
        for path in (REPOSITORY_ROOT / "tests").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        and re.search(r"\b(test_\w+|conftest)\b", ast.unparse(node))
    ]
    assert violations == [], "move shared helpers to tests/support/"
