"""A JSON request to the service, with retries, one deadline and a circuit breaker."""

import json
import random
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import urllib3

from ...core.errors import ConfigError, Unavailable
from .circuit_breaker import CircuitBreaker
from .http_client import HttpClient
from .settings import Settings

MAX_CONNECTIONS = 256
_BACKOFF_DELAYS = (0.05, 0.15, 0.4, 0.9)  # seconds before each retry
_MAX_JITTER_RATIO = 0.3
_MAX_RETRY_AFTER_SECONDS = 60
_MIN_TIMEOUT_SECONDS = 0.001  # urllib3 rejects a timeout of 0
_PROXY_AUTH_MESSAGE = "the proxy returned HTTP 407: put its user and password in HTTPS_PROXY"


class RequestRejectedError(Exception):
    """The service returned an HTTP status that is not retryable."""

    def __init__(self, status: int, response_body: str) -> None:
        self.status, self.response_body = status, response_body


class _TransientError(Exception):
    """An attempt failed, and may be retried after `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        self.message, self.retry_after = message, retry_after


class Transport:
    """Posts JSON to `settings.url`, with retries, a deadline and a circuit breaker."""

    def __init__(self, settings: Settings) -> None:
        headers = {"Content-Type": "application/json", "User-Agent": "aiceberg-hooks"}
        self._client = HttpClient(settings.url, {**headers, **settings.headers}, MAX_CONNECTIONS)
        self._circuit_breaker = CircuitBreaker(settings.timeout)
        self._rate_limited_until = 0.0

    def close(self) -> None:
        """Close the pooled connections. A later request opens new ones."""
        self._client.close()

    def post_json(
        self, body: Mapping[str, Any], deadline: float, on_sent: Callable[[], None]
    ) -> Any:
        """Post `body` and return the decoded JSON response.

        Args:
            body: The request's JSON object.
            deadline: The value of `time.monotonic()` at which all attempts end.
            on_sent: Called after the request is sent, before the response is read.

        Raises:
            Unavailable: No attempt succeeded, or the response is not JSON.
            RequestRejectedError: The response has a status that is not retryable.
            ConfigError: A proxy or certificate setting is invalid.
        """
        data = json.dumps(body, ensure_ascii=False, default=str).encode("utf-8", "replace")
        backoff_delays, next_attempt_at = list(_BACKOFF_DELAYS), time.monotonic()
        if (probe_timeout := self._circuit_breaker.acquire_probe_timeout()) is not None:
            backoff_delays, deadline = [], min(deadline, next_attempt_at + probe_timeout)

        error_message = "the timeout expired before a request could be sent to the service"
        while (next_attempt_at := max(next_attempt_at, self._rate_limited_until)) < deadline:
            if (delay := next_attempt_at - time.monotonic()) > 0:
                time.sleep(delay)
            try:
                return self._send_request(data, deadline, on_sent)
            except _TransientError as error:
                error_message, now = error.message, time.monotonic()
                retry_at = now + min(error.retry_after, _MAX_RETRY_AFTER_SECONDS)
                self._rate_limited_until = max(self._rate_limited_until, retry_at)
                if not backoff_delays or now + error.retry_after >= deadline:
                    break
                jitter = random.uniform(-_MAX_JITTER_RATIO, _MAX_JITTER_RATIO)
                next_attempt_at = now + backoff_delays.pop(0) * (1 + jitter)
        self._circuit_breaker.record_failure()
        raise Unavailable(error_message)

    def _send_request(self, data: bytes, deadline: float, on_sent: Callable[[], None]) -> Any:
        started_at = time.monotonic()
        timeout = max(deadline - started_at, _MIN_TIMEOUT_SECONDS)
        try:
            response, content = self._client.post_bytes(data, timeout, on_sent)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            if message := _diagnose_config_error(error):
                raise ConfigError(message) from None
            message = f"no response from the service ({type(error).__name__})"
            raise _TransientError(message) from None

        status = response.status
        if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            raise ConfigError(_PROXY_AUTH_MESSAGE)
        if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500:
            retry_after = _parse_retry_after(response.headers.get("Retry-After", "0"))
            raise _TransientError(f"the service returned HTTP {status}", retry_after)
        self._circuit_breaker.record_success(time.monotonic() - started_at)
        if status >= 300:
            raise RequestRejectedError(status, content.decode("utf-8", "replace"))
        try:
            return json.loads(content)
        except ValueError, RecursionError:
            raise Unavailable("the service's response is not JSON") from None


def _parse_retry_after(value: str) -> float:
    """Convert a `Retry-After` header to seconds. An invalid `value` counts as 0."""
    with suppress(ValueError):
        return max(0, float(value))
    with suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(value)
    return 0


def _diagnose_config_error(error: BaseException | None) -> str | None:
    """Return a message that names the setting that caused `error`, or None if it is transient."""
    if isinstance(error, ValueError):  # raised before any connection attempt
        return (
            f"HTTPS_PROXY or ALL_PROXY cannot be used ({type(error).__name__}); SOCKS needs PySocks"
        )
    while error:
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                "the certificate at AICEBERG_API_URL is not trusted: "
                "check the URL, or add your certificate authority to REQUESTS_CA_BUNDLE"
            )
        if "Tunnel connection failed: 407" in str(error):
            return _PROXY_AUTH_MESSAGE
        error = error.__cause__ or error.__context__
    return None
