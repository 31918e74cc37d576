"""Counting the round trips that a run makes to its engine."""

import threading

from aiceberg_hooks import AicebergContext, Verdict
from aiceberg_hooks.testing import tool_call

THREE_CALLS = [tool_call("lookup", query="a"), ["Next.", tool_call("lookup", query="b")], "Done."]


class RoundTripCounter:
    """An engine that answers only when the run waits, and counts how often that happens."""

    def __init__(self):
        self.count, self.gate, self.lock = 0, threading.Event(), threading.Lock()
        self.ctx = AicebergContext(self)
        wait = self.ctx.state.scheduler.wait

        async def count_round_trip(awaited):
            if all(check.future.done() for check in awaited):
                return
            self.count += 1
            self.gate.set()
            await wait(awaited)
            self.ctx.flush()
            self.gate.clear()

        self.ctx.state.scheduler.wait = count_round_trip

    def check(self, event):
        self.gate.wait(10)
        return Verdict(event_id=event.link.id)
