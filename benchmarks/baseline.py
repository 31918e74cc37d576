"""Baselines: the vendor guide's design, and the cost of LangChain and of `requests` alone."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import requests
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import get_buffer_string


class SequentialGuard(AgentMiddleware):
    """One check at a time, with the whole history. Sync only and for one run, like the guide's."""

    def __init__(self, url):
        self.url, self.session, self.turn_event_id = f"{url}/eap/v1/event", requests.Session(), None

    def post_event(self, type_, **fields):
        body = {"profile_id": "p", "event_type": type_, "forward_to_llm": False, **fields}
        return self.session.post(self.url, json=body, timeout=30).json()["event_id"]

    def before_agent(self, state, runtime):
        self.turn_event_id = self.post_event("user_agt", input=state["messages"][-1].text)

    def before_model(self, state, runtime):
        self.post_event("agt_mem", input=get_buffer_string(state["messages"]))

    def wrap_model_call(self, request, handler):
        event_id = self.post_event("agt_llm", input=get_buffer_string(request.messages))
        response = handler(request)
        self.post_event("agt_llm", event_id=event_id, output=get_buffer_string(response.result))
        return response

    def wrap_tool_call(self, request, handler):
        event_id = self.post_event("agt_tool", input=json.dumps(request.tool_call))
        result = handler(request)
        self.post_event("agt_tool", event_id=event_id, output=result.text)
        return result

    def after_agent(self, state, runtime):
        self.post_event("user_agt", event_id=self.turn_event_id, output=state["messages"][-1].text)


class RequestsOnlyMiddleware(AgentMiddleware):
    """Sends a run's 15 events in 6 concurrent batches, and checks nothing. Async only."""

    def __init__(self, url):
        body = {"event_type": "agt_mem", "input": "text"}
        request = requests.Request("POST", f"{url}/eap/v1/event", json=body).prepare()
        self.send_request = partial(requests.adapters.HTTPAdapter(pool_maxsize=256).send, request)
        self.executor = ThreadPoolExecutor(256)

    async def send_batch(self, request_count):
        submit = partial(asyncio.get_running_loop().run_in_executor, self.executor)
        await asyncio.gather(
            *(submit(lambda: self.send_request(timeout=120).json()) for _ in range(request_count))
        )

    async def awrap_model_call(self, request, handler):
        await self.send_batch(3)
        response = await handler(request)
        await self.send_batch(2)
        return response


def build_empty_hooks():
    """Five middleware that do nothing, at the hook points of the five hooks."""
    hook_points_by_name = {
        "input_gate": ["before_agent"],
        "output_gate": ["after_agent", "wrap_model_call", "wrap_tool_call"],
        "memory_monitor": ["before_model"],
        "model_monitor": ["wrap_model_call"],
        "tool_monitor": ["wrap_tool_call"],
    }

    def call_handler(self, request, handler):
        return handler(request)

    def skip_node(self, state, runtime):
        return None

    async def askip_node(self, state, runtime):
        return None

    def build_methods(point):
        if point.startswith("wrap"):
            return [(point, call_handler), (f"a{point}", call_handler)]
        return [(point, skip_node), (f"a{point}", askip_node)]

    return [
        type(
            name,
            (AgentMiddleware,),
            dict(pair for point in points for pair in build_methods(point)),
        )()
        for name, points in hook_points_by_name.items()
    ]
