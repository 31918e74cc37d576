"""Locations in the repository. Tests run in a temporary working directory."""

from pathlib import Path

SUPPORT_DIRECTORY = Path(__file__).parent
FIXTURES_DIRECTORY = SUPPORT_DIRECTORY.with_name("fixtures")
REPOSITORY_ROOT = SUPPORT_DIRECTORY.parents[1]
# What a subprocess needs on `sys.path` to import `support` and the package under test.
IMPORT_PATHS = [str(SUPPORT_DIRECTORY.parent), str(REPOSITORY_ROOT)]
