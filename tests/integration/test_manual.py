"""The recipes, the notebooks and the code in the docs all run."""

import ast
import re
from pathlib import Path

import nbformat
import pytest

import aiceberg_hooks
from aiceberg_hooks import detectors, testing
from notebooks.build import RECIPES, execute_recipe, get_notebook_path

from support.openai_server import serve_openai
from support.paths import REPOSITORY_ROOT

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
any_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
any_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)


def get_stdout(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    text = "".join(output.text for output in outputs if output.get("name") == "stdout")
    return re.sub(r"EMAIL_\w+", "EMAIL", text)


@any_recipe
def test_a_notebook_runs_and_matches_its_recipe(recipe):
    fresh, saved = execute_recipe(recipe), nbformat.read(get_notebook_path(recipe), 4)
    assert [c.source for c in saved.cells] == [c.source for c in fresh.cells], "run make notebooks"
    assert get_stdout(saved) == get_stdout(fresh)
    assert "<details" in saved.cells[-1].outputs[-1].data["text/html"]


@any_recipe
def test_a_recipe_uses_only_public_names(recipe):
    public = {module.__name__: module.__all__ for module in (aiceberg_hooks, detectors, testing)}
    for node in ast.walk(ast.parse(recipe.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("aiceberg_hooks"):
            assert {alias.name for alias in node.names} <= set(public[node.module])


@pytest.mark.hub
def test_the_code_in_a_recipes_markdown_runs():
    text = re.sub(
        r"(?m)^# ?", "", next(r for r in RECIPES if "model_detectors" in r.stem).read_text()
    )
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert len(blocks) == 2
    for block in blocks:
        exec(block, {})


@any_page
def test_the_code_on_a_page_runs(page, monkeypatch, server):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    with serve_openai(["Hello."] * 20) as provider:
        for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
            monkeypatch.setenv(name, provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        if page.stem in ("settings", "migrating"):  # these assume an account
            Path(".env").write_text(
                f"AICEBERG_API_URL={server.url}\nAICEBERG_API_KEY={server.api_key}\nPROFILE_ID=p"
            )
        exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "docs"})


@any_page
def test_a_pages_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [heading.replace(" ", "-") for heading in headings]
