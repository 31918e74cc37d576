"""Reading the `AICEBERG_*` variables from the environment and from the nearest `.env`."""

import io
import os
import re
from difflib import get_close_matches
from pathlib import Path

from dotenv import dotenv_values

from ...core.errors import ConfigError
from ...core.thread_pool import call_in_thread

SERVICE_VARIABLES = (
    "AICEBERG_API_URL",
    "AICEBERG_API_KEY",
    "AICEBERG_PROFILE_ID",
    "AICEBERG_USE_CASE_ID",
)
_KNOWN_VARIABLES = (
    *SERVICE_VARIABLES,
    "AICEBERG_TIMEOUT",
    "AICEBERG_ALLOW_HTTP",
    "AICEBERG_POLICY",
)
# The vendor guide's names. Other programs use them too, so they never select the service.
_VENDOR_VARIABLES = ("PROFILE_ID", "DEFAULT_HEADERS")
_MIN_TYPO_SIMILARITY = 0.85
_READ_TIMEOUT_SECONDS = 5  # a secrets manager may serve the file as a named pipe
_ASSIGNMENT_PATTERN = re.compile(
    r"""(?im)^[^#\n=]*?\b(AICEBERG_\w+)["']?[ \t]*[=: ][ \t]*["']?[^\s"'#=]"""
)


def read_variables() -> dict[str, str]:
    """Return the known variables that are not empty. The environment overrides `.env`.

    Raises:
        ConfigError: `.env` cannot be read or parsed, or a variable's name is misspelt.
    """
    try:
        from_file = call_in_thread(_read_env_file, _READ_TIMEOUT_SECONDS)
    except TimeoutError:
        raise ConfigError("the .env file is a named pipe that nothing writes to") from None
    from_environment = {name.upper(): value for name, value in os.environ.items() if value}
    variables = from_file | from_environment
    for name in (
        name for name in variables if name.startswith("AICEBERG") and name not in _KNOWN_VARIABLES
    ):
        if matches := get_close_matches(name, _KNOWN_VARIABLES, 1, _MIN_TYPO_SIMILARITY):
            raise ConfigError(f"{name} is not a setting (did you mean {matches[0]}?)")
    return {
        name: variables[name]
        for name in (*_KNOWN_VARIABLES, *_VENDOR_VARIABLES)
        if name in variables
    }


def _read_env_file() -> dict[str, str]:
    directory = Path.cwd()
    paths = (parent / ".env" for parent in (directory, *directory.parents))
    path = next((path for path in paths if path.is_file() or path.is_fifo()), None)
    if path is None:
        return {}
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8: save it again in that encoding") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    parsed = {
        name.upper(): value for name, value in dotenv_values(stream=io.StringIO(text)).items()
    }
    # python-dotenv skips invalid lines, which would silently select another engine.
    for match in _ASSIGNMENT_PATTERN.finditer(text):
        if parsed.get(match[1].upper()) is None:
            line_number = text.count("\n", 0, match.start(1)) + 1
            raise ConfigError(
                f"{path}, line {line_number}: {match[1]} cannot be read. "
                "Write it as NAME=value, and close any quote in the lines above it"
            )
    return {name: value for name, value in parsed.items() if value}
