"""A single HTTP POST over pooled connections, with a timeout for the whole exchange.

`requests` resolves the proxy and certificate settings, once. Requests then go directly to its
urllib3 connection pool, which follows no redirect, keeps no cookie and needs far less CPU time.
"""

import http.client
import io
import os
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, override

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from ...core.errors import ConfigError
from ...core.thread_pool import call_in_thread, register_after_fork
from .settings import is_loopback

_MAX_RESPONSE_BYTES = 4_000_000
_NO_RETRIES = urllib3.Retry(total=False)
_on_sent: ContextVar[Callable[[], None]] = ContextVar("aiceberg_on_sent")


class HttpClient:
    """Posts to `url` with `headers`, and keeps up to `max_connections` connections open.

    Raises:
        ConfigError: `REQUESTS_CA_BUNDLE` names no certificates.
    """

    def __init__(self, url: str, headers: Mapping[str, str], max_connections: int) -> None:
        self._request = requests.Request("POST", url).prepare()
        self._headers, self._max_connections = dict(headers), max_connections
        with requests.Session() as session:
            environment = session.merge_environment_settings(url, {}, None, None, None)
        self._proxies: dict[str, str] = {} if is_loopback(url) else dict(environment["proxies"])
        self._ssl_context = None
        proxy_url = requests.utils.select_proxy(url, self._proxies) or ""
        if url.startswith("https") or proxy_url.startswith("https"):
            verify = environment["verify"]
            ca_path = verify if isinstance(verify, str) else DEFAULT_CA_BUNDLE_PATH
            self._ssl_context = call_in_thread(lambda: _create_ssl_context(ca_path))
        self._reset_adapter()
        register_after_fork(self._reset_adapter)

    def _reset_adapter(self) -> None:
        self._adapter = _Adapter(self._ssl_context, self._max_connections)

    def close(self) -> None:
        """Close the pooled connections. A later request opens new ones."""
        adapter = self._adapter
        self._reset_adapter()
        adapter.close()

    def post_bytes(
        self, data: bytes, timeout: float, on_sent: Callable[[], None]
    ) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        """Post `data`, call `on_sent`, and return the response and its body.

        Raises:
            OSError, urllib3.exceptions.HTTPError: The connection failed or exceeded `timeout`.
        """
        _on_sent.set(on_sent)
        pool, target = self._adapter.resolve_route(self._request, self._proxies)
        response = pool.urlopen(
            "POST",
            target,
            data,
            self._headers,
            retries=_NO_RETRIES,
            redirect=False,
            assert_same_host=False,
            timeout=urllib3.Timeout(total=timeout),
            preload_content=False,
        )
        try:
            return response, response.read(_MAX_RESPONSE_BYTES)
        finally:
            if not response.closed:  # the rest of the body is unread
                response.close()
            response.release_conn()


def _create_ssl_context(ca_path: str) -> ssl.SSLContext:
    context = urllib3.util.create_urllib3_context()
    try:
        context.load_verify_locations(**{"capath" if os.path.isdir(ca_path) else "cafile": ca_path})
    except OSError as error:
        raise ConfigError(f"REQUESTS_CA_BUNDLE: no certificates in {ca_path} ({error})") from None
    return context


class _Adapter(HTTPAdapter):
    """An adapter for one URL. Its connections share `ssl_context`, which is slow to create."""

    def __init__(self, ssl_context: ssl.SSLContext | None, max_connections: int) -> None:
        super().__init__(pool_connections=1, pool_maxsize=max_connections)
        self._ssl_context = ssl_context
        self._route: tuple[urllib3.HTTPConnectionPool, str] | None = None

    def resolve_route(
        self, request: requests.PreparedRequest, proxies: dict[str, str]
    ) -> tuple[urllib3.HTTPConnectionPool, str]:
        """Return the connection pool and the request target, both cached after the first call."""
        if self._route is None:
            pool: Any = self.get_connection_with_tls_context(request, True, proxies)
            base_class = type(pool).ConnectionCls
            attributes = {"response_class": _DeadlineResponse}
            pool.ConnectionCls = type(base_class.__name__, (base_class,), attributes)
            self._route = pool, self.request_url(request, proxies)
        return self._route

    @override
    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host_parameters, options = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host_parameters, {**options, "ssl_context": self._ssl_context}

    @override
    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        if proxy.startswith("https"):
            options["proxy_ssl_context"] = self._ssl_context
        return super().proxy_manager_for(proxy, **options)


class _DeadlineResponse(http.client.HTTPResponse):
    """Applies the socket's timeout to the whole response instead of to each read."""

    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_DeadlineReader(self.fp.detach(), sock))
        if kwargs.get("method") == "POST":  # excludes the CONNECT request to a proxy
            _on_sent.get()()


class _DeadlineReader(io.RawIOBase):
    """Reads from `raw`, and raises `TimeoutError` once the timeout of `sock` has elapsed."""

    def __init__(self, raw: Any, sock: socket.socket) -> None:
        self._raw, self._sock = raw, sock
        self._deadline = time.monotonic() + (sock.gettimeout() or 0)
        self._read_count = 0

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Any) -> Any:
        if self._read_count:
            if (remaining_seconds := self._deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self._sock.settimeout(remaining_seconds)
        self._read_count += 1
        return self._raw.readinto(buffer)

    @override
    def close(self) -> None:
        self._raw.close()
        super().close()
