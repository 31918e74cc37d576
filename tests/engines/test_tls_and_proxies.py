"""Certificate verification and proxies, against TLS servers on loopback."""

import ipaddress
import os
import ssl
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from select import select
from socket import create_connection

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from aiceberg_hooks import AicebergContext, ConfigError

SERVICE_HOST = "service.invalid"  # never resolved: the proxy connects to loopback for any host


class ServiceHandler(BaseHTTPRequestHandler):
    """Acts as the service for POST, and as a proxy to `server.upstream` for CONNECT."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.targets.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"event_result": "flagged"}')

    def do_CONNECT(self):
        self.server.targets.append(self.path)
        with create_connection(self.server.upstream.server_address) as upstream:
            self.send_response(200)
            self.end_headers()
            peers = {upstream: self.connection, self.connection: upstream}
            while data := (source := select(peers, [], [])[0][0]).recv(65536):
                peers[source].sendall(data)

    def log_message(self, *_):
        pass


def write_certificate(path):
    """Write a self-signed certificate for 127.0.0.1 and `SERVICE_HOST`, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path)])
    hosts = [x509.DNSName(SERVICE_HOST), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    period = now - timedelta(days=1), now + timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *period)
    builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    pem = serialization.Encoding.PEM
    key_bytes = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    Path(path).write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + key_bytes)


@pytest.fixture
def start_server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith(("_proxy", "_ca_bundle"))]:
        monkeypatch.delenv(name)
    write_certificate("trusted.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "trusted.pem")

    def start(scheme, certificate="trusted.pem", upstream=None):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), ServiceHandler))
        server.url, server.targets = f"{scheme}://127.0.0.1:{server.server_port}", []
        server.upstream = upstream
        if scheme == "https":
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


def check_twice(url):
    with AicebergContext(api_url=url, api_key="k", profile_id="p", allow_http=True) as ctx:
        return [ctx.check(text).outcome for text in ("one", "two")]


def test_the_ca_bundle_is_loaded_once_for_all_connections(start_server, monkeypatch):
    service, loaded = start_server("https"), []
    load = ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(
        ssl.SSLContext, "load_verify_locations", lambda *a, **k: loaded.append(load(*a, **k))
    )
    assert check_twice(service.url) == ["flagged"] * 2  # HTTP/1.0: a connection for each
    assert len(loaded) == 1


@pytest.mark.parametrize("has_bundle", [True, False])
def test_an_untrusted_certificate_raises_config_error(start_server, monkeypatch, has_bundle):
    write_certificate("untrusted.pem")
    service = start_server("https", "untrusted.pem")
    if not has_bundle:
        monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    with pytest.raises(ConfigError, match="not trusted"):
        check_twice(service.url)
    assert service.targets == []


@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
def test_https_is_tunnelled_and_its_host_name_is_verified(start_server, monkeypatch, proxy_scheme):
    proxy = start_server(proxy_scheme, upstream=start_server("https"))
    monkeypatch.setenv("https_proxy", proxy.url)
    assert check_twice(f"https://{SERVICE_HOST}") == ["flagged"] * 2
    assert proxy.targets == [f"{SERVICE_HOST}:443"] * 2
    with pytest.raises(ConfigError, match="not trusted"):
        check_twice("https://other.invalid")


@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
def test_http_is_forwarded(start_server, monkeypatch, proxy_scheme):
    proxy = start_server(proxy_scheme)
    monkeypatch.setenv("http_proxy", proxy.url)
    assert check_twice(f"http://{SERVICE_HOST}") == ["flagged"] * 2
    assert proxy.targets == [f"http://{SERVICE_HOST}/eap/v1/event"] * 2
