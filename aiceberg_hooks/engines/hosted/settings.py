"""The hosted service's settings: arguments, then the environment, then the nearest `.env`."""

import ipaddress
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from ...core.errors import ConfigError, suggest_match
from ...core.events import EVENT_TYPES
from .env_file import SERVICE_VARIABLES, read_variables

ENDPOINT = "/eap/v1/event"
_DEFAULT_TIMEOUT_SECONDS = 10.0
_MAX_TIMEOUT_SECONDS = 3600


class Connection(TypedDict, total=False):
    """The arguments that override the `AICEBERG_*` variables."""

    api_url: str
    api_key: str
    profile_id: str | Mapping[str, str]
    use_case_id: str
    timeout: float
    allow_http: bool


@dataclass(frozen=True)
class Settings:
    """The validated connection settings."""

    url: str
    headers: Mapping[str, str] = field(repr=False)
    routes: Mapping[str, Mapping[str, str]]  # event type -> its profile or use case field
    timeout: float


def service_is_configured(variables: Mapping[str, str]) -> bool:
    """Return whether `variables` select the hosted engine.

    Raises:
        ConfigError: `AICEBERG_TIMEOUT` is not a number, whichever engine is selected.
    """
    _parse_variable(defaultdict(str, variables), "AICEBERG_TIMEOUT", _DEFAULT_TIMEOUT_SECONDS)
    return any(name in variables for name in SERVICE_VARIABLES)


def load_settings(arguments: Connection, variables: Mapping[str, str] | None = None) -> Settings:
    """Build the settings from `arguments`, with `variables` (default: read them) as fallback.

    Raises:
        ConfigError: A setting is unknown, missing or invalid.
    """
    for name in arguments.keys() - Connection.__annotations__.keys():
        raise ConfigError(
            f"unknown setting: {name}{suggest_match(name, Connection.__annotations__)}"
        )
    env = defaultdict(str, read_variables() if variables is None else variables)
    url = (arguments.get("api_url") or env["AICEBERG_API_URL"]).strip()
    headers = _build_headers(
        env["DEFAULT_HEADERS"], arguments.get("api_key") or env["AICEBERG_API_KEY"]
    )
    profile, use_case = arguments.get("profile_id"), arguments.get("use_case_id")
    if not (profile or use_case):
        use_case = env["AICEBERG_USE_CASE_ID"]
        profile = env["AICEBERG_PROFILE_ID"] or (None if use_case else env["PROFILE_ID"])

    required = {
        "AICEBERG_API_URL": url,
        "AICEBERG_API_KEY": headers.get("Authorization"),
        "AICEBERG_PROFILE_ID (or AICEBERG_USE_CASE_ID)": profile or use_case,
    }
    if missing := [name for name, value in required.items() if not value]:
        raise ConfigError(f"Aiceberg is only partly configured: set {' and '.join(missing)}")
    timeout = arguments.get(
        "timeout", _parse_variable(env, "AICEBERG_TIMEOUT", _DEFAULT_TIMEOUT_SECONDS)
    )
    if not (isinstance(timeout, int | float) and 0 < timeout <= _MAX_TIMEOUT_SECONDS):
        raise ConfigError(
            f"AICEBERG_TIMEOUT must be a number of seconds above 0, at most {_MAX_TIMEOUT_SECONDS}"
        )
    allow_http = arguments.get("allow_http", _parse_variable(env, "AICEBERG_ALLOW_HTTP", False))
    return Settings(
        _build_endpoint_url(url, allow_http), headers, _build_routes(profile, use_case), timeout
    )


def _parse_variable[T](env: Mapping[str, str], name: str, default: T) -> T:
    try:
        return TypeAdapter(type(default)).validate_python(env[name]) if env[name] else default
    except ValidationError as error:
        raise ConfigError(f"{name}: {error.errors()[0]['msg']}") from None


def _build_headers(default_headers: str, key: str) -> dict[str, str]:
    extra_headers = _parse_json_object("DEFAULT_HEADERS", default_headers or "{}")
    headers = {name.title(): value.strip() for name, value in extra_headers.items()}
    if key:
        headers["Authorization"] = key.strip()
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and re.fullmatch(r"[ -~]*", value)):
            source = "AICEBERG_API_KEY" if key and name == "Authorization" else "DEFAULT_HEADERS"
            raise ConfigError(f"{source} contains a character that is invalid in an HTTP header")
    return headers


def _parse_json_object(name: str, text: str) -> dict[str, str]:
    parsed: Any
    try:
        parsed = json.loads(text)
    except ValueError:
        parsed = None
    if not (isinstance(parsed, dict) and all(isinstance(v, str) for v in parsed.values())):
        raise ConfigError(f'{name} must be a JSON object of strings, such as {{"name": "value"}}')
    return parsed


def _build_routes(
    profile: str | Mapping[str, str] | None, use_case: str | None
) -> dict[str, Mapping[str, str]]:
    if profile and use_case:
        raise ConfigError("set AICEBERG_PROFILE_ID or AICEBERG_USE_CASE_ID, not both")
    if not profile:
        return {type_: {"use_case_id": str(use_case).strip()} for type_ in EVENT_TYPES}
    if isinstance(profile, str):
        is_mapping = profile.lstrip().startswith("{")
        profile = (
            _parse_json_object("AICEBERG_PROFILE_ID", profile) if is_mapping else {"*": profile}
        )
    if unknown := profile.keys() - {*EVENT_TYPES, "*"}:
        raise ConfigError(f"AICEBERG_PROFILE_ID names an unknown event type: {sorted(unknown)}")
    profiles_by_type = {type_: profile.get(type_) or profile.get("*", "") for type_ in EVENT_TYPES}
    if missing := [type_ for type_, name in profiles_by_type.items() if not name]:
        raise ConfigError(f'AICEBERG_PROFILE_ID has no profile for {missing}: add them, or "*"')
    return {type_: {"profile_id": name.strip()} for type_, name in profiles_by_type.items()}


def _build_endpoint_url(url: str, allow_http: bool) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in parts.netloc or re.search(r"\s", url):
        raise ConfigError("AICEBERG_API_URL must look like https://host, with no user or password")
    if parts.scheme == "http" and not allow_http and not is_loopback(url):
        raise ConfigError(
            "AICEBERG_API_URL is plain http, which would expose the key: "
            "use https, or set AICEBERG_ALLOW_HTTP=true"
        )
    path = re.sub(r"(/eap(/v1(/event)?)?)?/*$", "", parts.path, count=1)
    return parts._replace(path=path + ENDPOINT, fragment="").geturl()


def is_loopback(url: str) -> bool:
    """Return whether the host of `url` is `localhost` or a loopback address."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
