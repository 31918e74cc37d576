"""Turns each recipe into an executed notebook. `make notebooks` runs this."""

import os
import tempfile
from pathlib import Path

import jupytext
import nbformat
from nbclient import NotebookClient

NOTEBOOKS_DIRECTORY = Path(__file__).resolve().parent
RECIPES = sorted((NOTEBOOKS_DIRECTORY.parent / "recipes").glob("*.py"))


def get_notebook_path(recipe):
    return NOTEBOOKS_DIRECTORY / f"{recipe.stem}.ipynb"


def execute_recipe(recipe):
    notebook = jupytext.read(recipe)
    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}
    }
    for index, cell in enumerate(notebook.cells):
        cell.id, cell.metadata = f"cell-{index}", {}
    # Hide the developer's Aiceberg settings, so that recipes use the embedded engine.
    env = {name: value for name, value in os.environ.items() if not name.startswith("AICEBERG_")}
    with tempfile.TemporaryDirectory() as working_directory:
        Path(working_directory, ".env").touch()
        client = NotebookClient(notebook, timeout=120, record_timing=False, coalesce_streams=True)
        return client.execute(cwd=working_directory, env=env)


if __name__ == "__main__":
    for recipe in RECIPES:
        nbformat.write(execute_recipe(recipe), get_notebook_path(recipe))
        print(get_notebook_path(recipe).name)
