import os

import pytest
import structlog

from aiceberg_hooks import AicebergContext, EmbeddedEngine
from aiceberg_hooks.testing import FakeAiceberg

from support.harness import FLAGGED_TOKEN, AgentHarness


@pytest.fixture(autouse=True)
def isolate_settings(monkeypatch, tmp_path):
    """No test may find a developer's settings and reach a real service."""
    for name in list(os.environ):
        if name.startswith(("AICEBERG_", "LANGSMITH_")) or name in (
            "PROFILE_ID",
            "DEFAULT_HEADERS",
        ):
            monkeypatch.delenv(name)
    (tmp_path / ".env").touch()
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def reset_logging():
    """`capture_logs` leaves structlog configured."""
    structlog.reset_defaults()


@pytest.fixture
def server():
    with FakeAiceberg() as fake:
        fake.answer("flagged", FLAGGED_TOKEN)
        yield fake
    assert fake.violations == []


@pytest.fixture
def ctx(server):
    return server.context(timeout=5)


@pytest.fixture
def account(server, monkeypatch):
    for name, value in {
        "API_URL": server.url,
        "API_KEY": server.api_key,
        "PROFILE_ID": "p",
    }.items():
        monkeypatch.setenv(f"AICEBERG_{name}", value)


@pytest.fixture(params=["hosted", "embedded"])
def either_ctx(request, server):
    if request.param == "hosted":
        return server.context(timeout=5)
    return AicebergContext(EmbeddedEngine({"phrase": "flag"}, phrases=[FLAGGED_TOKEN]))


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def use_async(request):
    return request.param


@pytest.fixture
def make_agent(use_async):
    """An `AgentHarness` factory. Each test that uses it runs twice: sync and async."""
    return lambda *args, **options: AgentHarness(*args, use_async=use_async, **options)
