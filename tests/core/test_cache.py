"""The size limit and the expiry of `Cache`."""

import time

from aiceberg_hooks import AicebergContext, action_gate
from aiceberg_hooks.core.cache import IDLE_TIMEOUT, Cache, remove_expired_entries
from aiceberg_hooks.testing import tool_call

from support.harness import AgentHarness


def test_a_value_that_grows_past_the_limit_is_removed():
    cache, value = Cache(10, len), [1]
    cache.put("key", value)
    value += range(10)
    cache.put("key", value)
    assert cache.get("key") is None


def test_a_value_that_grows_evicts_others():
    cache, growing = Cache(10, len), [1]
    cache.put("other", [1] * 5)
    cache.put("growing", growing)
    growing += range(7)
    assert cache.get("growing") is growing
    assert cache.get("other") is None


def test_only_idle_entries_expire():
    cache = Cache(10)
    cache.put("idle", 1)
    cache.put("used", 2)
    deadline = time.monotonic() + IDLE_TIMEOUT
    time.sleep(0.01)
    cache.get("used")
    remove_expired_entries(deadline)
    assert (cache.get("idle"), cache.get("used")) == (None, 2)


def test_a_deleted_threads_texts_expire_without_further_traffic():
    ctx = AicebergContext()
    AgentHarness([action_gate(ctx)], [tool_call("lookup", query="a"), "ok"]).invoke("hi")
    assert len(ctx.state.provenance_indexes) == 1
    remove_expired_entries(time.monotonic() + IDLE_TIMEOUT + 1)
    assert len(ctx.state.provenance_indexes) == 0
