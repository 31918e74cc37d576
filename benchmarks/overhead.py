"""Measures the overhead of the hooks, and prints the tables of docs/performance.md."""

import argparse
import asyncio
import gc
import json
import logging
import os
import platform
import random
import re
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from statistics import median

import hostile_input
import psutil
from baseline import RequestsOnlyMiddleware, SequentialGuard, build_empty_hooks
from blockbuster import blockbuster_ctx
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import StructuredTool
from langchain_neuraltrust import TrustGuardMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from service import start_service

import aiceberg_hooks as hooks
from aiceberg_hooks.testing import ScriptedModel, tool_call

SENTENCE = "The parcel left the depot on Tuesday and should reach the shop before the weekend. "
MODEL_CALLS_PER_RUN = 3
EVENT_LOOP = asyncio.new_event_loop()
MANUAL_PATH = Path(__file__).parent.parent / "docs" / "performance.md"
open_contexts = []
printed_tables = []


def generate_tag():
    """Return a unique suffix for a text, so that no cache has seen it."""
    return f"#{os.urandom(4).hex()}"


def look_up(query: str) -> str:
    return f"{SENTENCE}{query}"


async def alook_up(query: str) -> str:
    return look_up(query)


def generate_reply(messages):
    """Call the tool twice, then answer."""
    tag = messages[-1].text[-9:]
    is_done = len(messages) > 2 and messages[-3].type == messages[-1].type == "tool"
    return f"{SENTENCE}{tag}" if is_done else tool_call("look_up", query=f"{len(messages)} {tag}")


def build_agent(middleware, script=generate_reply, **model_options):
    model = ScriptedModel(script, **model_options)
    model.prompts = model.offered_tools = deque(maxlen=0)  # record nothing
    tool = StructuredTool.from_function(look_up, alook_up, description="Look something up.")
    return create_agent(model, [tool], system_prompt="You track parcels.", middleware=middleware)


def build_five_hooks(ctx):
    names = ("input_gate", "output_gate", "memory_monitor", "model_monitor", "tool_monitor")
    return [getattr(hooks, name)(ctx) for name in names]


def create_hosted_context(service, **options):
    ctx = hooks.AicebergContext(api_url=service.url, api_key="k", profile_id="p", **options)
    open_contexts.append(ctx)
    return ctx


def create_embedded_context(**options):
    return hooks.AicebergContext(hooks.EmbeddedEngine(), **options)


def close_contexts():
    while open_contexts:
        open_contexts.pop().close()


def build_neuraltrust(service):
    checks = {"check_tool_results": True, "check_tool_calls": True}
    return [TrustGuardMiddleware(api_key="k", api_base=service.url, timeout=120, **checks)]


def build_history(message_count):
    return [
        (HumanMessage, AIMessage)[index % 2](f"{SENTENCE * 3}{generate_tag()}", id=generate_tag())
        for index in range(message_count)
    ]


def build_input(history=()):
    return {"messages": [*history, HumanMessage(f"Where is my parcel? {generate_tag()}")]}


async def collect_stream(stream):
    return [item async for item in stream]


INTERFACES = {
    "invoke": lambda agent, inputs: agent.invoke(inputs),
    "ainvoke": lambda agent, inputs: EVENT_LOOP.run_until_complete(agent.ainvoke(inputs)),
    "stream": lambda agent, inputs: list(agent.stream(inputs, stream_mode="messages")),
    "astream_events": lambda agent, inputs: EVENT_LOOP.run_until_complete(
        collect_stream(agent.astream_events(inputs))
    ),
}


def build_case(interface, agent, history=()):
    return lambda: INTERFACES[interface](agent, build_input(history))


def run_burst(agent, run_count):
    async def gather_runs():
        await asyncio.gather(*(agent.ainvoke(build_input()) for _ in range(run_count)))

    EVENT_LOOP.run_until_complete(gather_runs())


def measure_seconds(function, *args, clock=time.perf_counter):
    started_at = clock()
    function(*args)
    return clock() - started_at


def measure_interleaved(cases, round_count, clock=time.perf_counter):
    """Return the median duration of each of `cases`, after one warm-up round.

    The cases are interleaved, so that background load affects all equally. Their order is shuffled
    in each round, because a case is slower after an expensive one.
    """
    samples, rng = {name: [] for name in cases}, random.Random(0)
    for _ in range(round_count + 1):
        for name, case in rng.sample(list(cases.items()), len(cases)):
            started_at = clock()
            case()
            returned_at = clock()
            for ctx in open_contexts:
                ctx.flush(60)
            # CPU time includes the background requests; latency ends when the run returns.
            ended_at = clock() if clock is time.process_time else returned_at
            samples[name].append(ended_at - started_at)
    return {name: median(seconds[1:]) for name, seconds in samples.items()}


def measure_resident_megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def print_header(*cells):
    print()
    printed_tables.append([])
    print_row(*cells)
    print_line("|---" * len(cells) + "|")


def print_row(*cells):
    print_line("|" + "|".join(f" {cell} " if cell else " " for cell in cells) + "|")


def print_line(line):
    printed_tables[-1].append(f"{line}\n")
    print(line, flush=True)


def update_manual():
    """Replace each table in the manual that has the header of a printed table."""
    page = MANUAL_PATH.read_text("utf-8")
    for lines in printed_tables:
        (old_table,) = re.findall(rf"(?m)^{re.escape(lines[0])}(?:\|.*\n)+", page)
        page = page.replace(old_table, "".join(lines))
    MANUAL_PATH.write_text(page, "utf-8")


def report_environment(service):
    print_header("CPU cores", "Architecture", "Python", "langchain", "langchain-neuraltrust")
    versions = map(version, ("langchain", "langchain-neuraltrust"))
    print_row(os.process_cpu_count(), platform.machine(), platform.python_version(), *versions)


def report_latency(service):
    delay = 0.1
    service.pop_totals(delay=delay)
    guards = {
        "Five hooks": build_five_hooks(create_hosted_context(service)),
        "`AicebergMiddleware`": [hooks.AicebergMiddleware(create_hosted_context(service))],
        "Listen mode": build_five_hooks(create_hosted_context(service, mode="listen")),
        "langchain-neuraltrust": build_neuraltrust(service),
        "Baseline": [SequentialGuard(service.url)],
    }
    agents = {name: build_agent(guard) for name, guard in {**guards, "Unguarded": []}.items()}
    cases = {
        (name, interface): build_case(interface, agent)
        for name, agent in agents.items()
        for interface in INTERFACES
        if not (name == "Baseline" and interface.startswith("a"))
    }
    seconds = measure_interleaved(cases, 7)
    new_agent = build_agent(build_five_hooks(create_hosted_context(service)))
    first_run = "Five hooks, a context's first run"
    seconds[first_run, "invoke"] = measure_seconds(build_case("invoke", new_agent))
    print_header("Round trips", *(f"`{interface}`" for interface in INTERFACES))
    for name in (*guards, first_run):
        cells = (
            f"{(seconds[name, interface] - seconds['Unguarded', interface]) / delay:.2f}"
            if (name, interface) in seconds
            else ""
            for interface in INTERFACES
        )
        print_row(name, *cells)


def report_first_token(service):
    def measure_stream(agent):
        started_at = time.perf_counter()
        stream = agent.stream(build_input(), stream_mode="messages")
        return min(time.perf_counter() - started_at for _ in stream)

    async def measure_astream(agent):
        started_at = time.perf_counter()
        stream = agent.astream(build_input(), stream_mode="messages")
        return min([time.perf_counter() - started_at async for _ in stream])

    answer = " ".join((SENTENCE * 20).split()[:200])
    measures = {
        "stream": measure_stream,
        "astream": lambda agent: EVENT_LOOP.run_until_complete(measure_astream(agent)),
    }
    print_header("Check latency", "Interface", '`stream="hold"`', '`stream="windows"`', "Speedup")
    for delay in (0.075, 0.1):
        service.pop_totals(delay=delay)
        for interface, measure in measures.items():
            medians = []
            for mode in ("hold", "windows"):
                middleware = build_five_hooks(create_hosted_context(service, stream=mode))
                agent = build_agent(middleware, lambda _: answer, token_seconds=0.01)
                medians.append(median([measure(agent) for _ in range(4)][1:]) * 1000)
            cells = (f"{milliseconds:,.0f}" for milliseconds in medians)
            speedup = f"{medians[0] / medians[1]:.0f} times"
            print_row(f"{delay * 1000:.0f} ms", f"`{interface}`", *cells, speedup)


def report_bytes(service):
    service.pop_totals(delay=0)
    ctx = create_hosted_context(service)
    guards = {
        "Five hooks": build_five_hooks(ctx),
        "langchain-neuraltrust": build_neuraltrust(service),
        "Baseline": [SequentialGuard(service.url)],
    }
    print_header(
        "kB (requests) in one run", "No history", "200 unchecked messages", "200 checked messages"
    )
    for name, middleware in guards.items():
        agent, long_history, cells = build_agent(middleware), build_history(200), []
        for history in ([], [], long_history, long_history):
            agent.invoke(build_input(history))
            ctx.flush()
            totals = service.pop_totals()
            cells.append(f"{totals['bytes'] / 1000:.1f} ({totals['requests']})")
        print_row(name, *cells[1:])


def report_cpu(service):
    service.pop_totals(delay=0)
    contexts = {
        "Embedded": create_embedded_context(),
        "Embedded, with an audit log": create_embedded_context(audit=os.devnull),
        "Hosted": create_hosted_context(service),
    }
    guards = {"Unguarded": [], "Empty hooks": build_empty_hooks()}
    guards |= {name: build_five_hooks(ctx) for name, ctx in contexts.items()}
    print_header("Milliseconds (times unguarded)", *guards)
    texts = [f"{SENTENCE * 12}{generate_tag()}"[-1000:] for _ in range(2000)]
    totals = (
        measure_seconds(list, map(ctx.check, texts), clock=time.process_time)
        for ctx in contexts.values()
    )
    cells = (f"{seconds * 1000 / len(texts):.2f}" for seconds in totals)
    print_row("One `ctx.check` of 1 kB", "", "", *cells)
    agents = {name: build_agent(middleware) for name, middleware in guards.items()}
    for interface in ("invoke", "ainvoke"):
        cases = {name: build_case(interface, agent) for name, agent in agents.items()}
        unguarded, *guarded = measure_interleaved(cases, 200, time.process_time).values()
        cells = (f"{seconds * 1000:.1f} ({seconds / unguarded:.2f})" for seconds in guarded)
        print_row(f"A run, `{interface}`", f"{unguarded * 1000:.1f}", *cells)


def report_history(service):
    service.pop_totals(delay=0)
    guards = {
        "Unguarded": [],
        "Embedded": build_five_hooks(create_embedded_context()),
        "Hosted": build_five_hooks(create_hosted_context(service)),
    }
    cases = {
        (name, message_count): build_case(
            "invoke", build_agent(guard), build_history(message_count)
        )
        for name, guard in guards.items()
        for message_count in (200, 2000)
    }
    seconds = measure_interleaved(cases, 30)
    print_header("Elapsed milliseconds for a model step", *guards)
    for message_count in (200, 2000):
        step_seconds = (seconds[name, message_count] / MODEL_CALLS_PER_RUN for name in guards)
        cells = (f"{value * 1000:.1f}" for value in step_seconds)
        print_row(f"After {message_count:,} messages", *cells)
    print_row(
        "Growth", *(f"{seconds[name, 2000] / seconds[name, 200]:.1f} times" for name in guards)
    )


class TimingMiddleware(AgentMiddleware):
    """Times the model and tool calls with their hooks, which excludes the checkpointer."""

    seconds = 0

    def wrap_model_call(self, request, handler):
        started_at = time.perf_counter()
        try:
            return handler(request)
        finally:
            self.seconds += time.perf_counter() - started_at

    wrap_tool_call = wrap_model_call


def report_gate(service):
    ctx = create_embedded_context()

    def read(page: int) -> str:
        """Read a page."""
        rows = [
            {"id": row, "email": f"p{page}u{row}@example.org", "note": SENTENCE + generate_tag()}
            for row in range(70)
        ]
        return json.dumps(rows)

    def send(to: str, subject: str) -> str:
        """Send a mail."""
        return "Sent."

    def generate_gate_reply(messages):
        if messages[-1].type == "tool":
            return "Done."
        if messages[-1].text.isdigit():
            return [tool_call("read", page=page) for page in range(int(messages[-1].text))]
        recipient = f"p3u{random.randrange(70)}@example.org"
        return tool_call("send", to=recipient, subject=f"Parcel P{generate_tag()[1:]}")

    print_header("Earlier tool results", "Milliseconds that the gate adds", "On the first call")
    for page_count in (10, 100, 300):
        cases = []
        for gate in ([], [hooks.action_gate(ctx, read_only=["read"])]):
            timer = TimingMiddleware()
            agent = create_agent(
                ScriptedModel(generate_gate_reply),
                [read, send],
                middleware=[timer, *build_five_hooks(ctx), *gate],
                checkpointer=InMemorySaver(),
            )
            cases.append((agent, timer, []))
            agent.invoke({"messages": [str(page_count)]}, {"thread_id": "1"})
        for _ in range(15):
            for agent, timer, samples in cases:
                timer.seconds = 0
                state = agent.invoke({"messages": ["Send it."]}, {"thread_id": "1"})
                assert state["messages"][-2].text == "Sent."
                samples.append(timer.seconds * 1000)
        ungated, gated = (samples for _, _, samples in cases)
        added = median(gated) - median(ungated)
        print_row(f"{page_count * 10:,} kB", f"{added:.1f}", f"{gated[0] - ungated[0]:.1f}")


async def measure_longest_stall(coroutine):
    """Run `coroutine`, and return the longest iteration of the event loop in milliseconds."""
    task, longest = asyncio.ensure_future(coroutine), 0
    while not task.done():
        started_at = time.perf_counter()
        await asyncio.sleep(0)
        longest = max(longest, time.perf_counter() - started_at)
    task.result()
    return longest * 1000


def report_stalls(service):
    results = {
        "600 embeddings": ("done", [[row / 7 + k for k in range(1536)] for row in range(600)]),
        "50,000 rows": ("done", [{"id": row, "name": f"row {row}"} for row in range(50_000)]),
        "1 MB of text": (SENTENCE * 12_000, None),
    }
    print_header("Tool result", "Unguarded", "Five hooks")
    for name, result in results.items():
        tool = StructuredTool.from_function(
            lambda result=result: (result[0] + generate_tag(), result[1]),
            name="export",
            description="Export.",
            response_format="content_and_artifact",
            args_schema={"type": "object", "properties": {}},
        )
        cells = []
        for middleware in ([], build_five_hooks(create_embedded_context())):
            model = ScriptedModel(lambda m: tool_call("export") if len(m) == 1 else "Done.")
            agent = create_agent(model, [tool], middleware=middleware)
            runs = (measure_longest_stall(agent.ainvoke(build_input())) for _ in range(5))
            cells.append(f"{median(map(EVENT_LOOP.run_until_complete, runs)):.1f}")
        print_row(name, *cells)


def report_hostile_input(service):
    stall_columns = (f"Stall at {size // 1000:,} kB" for size in hostile_input.SIZES)
    print_header("Input", *stall_columns, "Time ratio", "Seconds at 1,000 kB")
    for name, build_text in hostile_input.TEXT_BUILDERS.items():
        print_row(name, *hostile_input.measure_kind(build_text))


def report_load(service):
    service.pop_totals(delay=0.05)
    guard_factories = {
        "Five hooks": lambda: build_five_hooks(create_hosted_context(service)),
        "`AicebergMiddleware`": lambda: [hooks.AicebergMiddleware(create_hosted_context(service))],
        "langchain-neuraltrust": lambda: build_neuraltrust(service),
        "15 `requests` posts a run, and no guard": lambda: [RequestsOnlyMiddleware(service.url)],
        "Unguarded": list,
    }
    samples = {name: ([], []) for name in guard_factories}
    for _ in range(5):
        for name, build_guard in guard_factories.items():
            agent = build_agent(build_guard())
            for burst_samples in samples[name]:  # the second burst reuses the open connections
                burst_samples.append(measure_seconds(run_burst, agent, 200))
            close_contexts()
    print_header("Seconds (speedup)", "First burst", "Second burst")
    for name, bursts in samples.items():
        cells = (
            f"{median(seconds):.1f} ({median(reference) / median(seconds):.1f})"
            for seconds, reference in zip(bursts, samples["langchain-neuraltrust"], strict=True)
        )
        print_row(name, *cells)

    ctx = create_hosted_context(service)
    service.pop_totals()
    with blockbuster_ctx() as detector:  # raises on any blocking call on the event loop
        detector.functions["threading.Lock.acquire"].deactivate()  # `Thread.start` acquires one
        run_burst(build_agent(build_five_hooks(ctx)), 500)
    ctx.flush()
    totals = service.pop_totals()
    print_header("Concurrent runs", "Completed", "Mismatched outputs", "Events left open")
    print_row("500", *(str(totals[name]) for name in ("turns", "mismatched_outputs", "open")))


def report_memory(service):
    service.pop_totals(delay=0)
    print_header("Resident memory", "MB")
    agent = build_agent(build_five_hooks(create_hosted_context(service)))
    for run_count in range(1, 10_001):
        agent.invoke(build_input())
        if run_count in (2000, 10_000):
            print_row(f"After {run_count:,} hosted runs", f"{measure_resident_megabytes():.0f}")

    agent = build_agent(build_five_hooks(create_embedded_context()), lambda _: "Noted.")
    addresses = " ".join(f"user{index}@example.org" for index in range(500))
    messages = agent.invoke({"messages": [addresses]})["messages"]
    initial_megabytes = measure_resident_megabytes()
    for turn in range(130):
        messages = agent.invoke({"messages": [*messages, f"And new{turn}@example.org"]})["messages"]
    growth = measure_resident_megabytes() - initial_megabytes
    print_row("Growth over 130 turns of a thread with 500 masked addresses", f"{growth:.1f}")


def measure_report(path):
    """Return the CPU seconds and the peak growth of resident MB for both of a log's reports."""
    initial_megabytes, started_at = measure_resident_megabytes(), time.process_time()
    report = hooks.Report(path)
    deque(report.iter_csv(), maxlen=0)
    report.html()
    status = Path("/proc/self/status").read_text()
    peak_megabytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
    return time.process_time() - started_at, peak_megabytes - initial_megabytes


def report_audit_reports(service):
    print_header("Runs in the audit log", "File size in MB", "CPU seconds", "Peak memory in MB")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "audit.jsonl")
        ctx = create_embedded_context(audit=path, audit_text=True)
        build_agent(build_five_hooks(ctx)).invoke(build_input())
        template = re.sub(r'(id": "[^"]*)"', r'\1#N"', path.read_text())
        for run_count in (500, 5000, 25_000):
            with path.open("w") as file:
                file.writelines(template.replace("#N", str(index)) for index in range(run_count))
            with ProcessPoolExecutor(1) as executor:  # a new process has its own peak
                seconds, megabytes = executor.submit(measure_report, path).result()
            size = f"{path.stat().st_size / 1e6:.0f}"
            print_row(f"{run_count:,}", size, f"{seconds:.1f}", f"{megabytes:.0f}")


SECTIONS = {
    "environment": report_environment,
    "latency": report_latency,
    "first-token": report_first_token,
    "bytes": report_bytes,
    "cpu": report_cpu,
    "history": report_history,
    "gate": report_gate,
    "stalls": report_stalls,
    "hostile-input": report_hostile_input,
    "load": report_load,
    "memory": report_memory,
    "reports": report_audit_reports,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    parser.add_argument("--update", action="store_true", help="also write them into that page")
    args = parser.parse_args()
    logging.getLogger("aiceberg_hooks").addHandler(logging.NullHandler())
    with start_service() as service:
        for section in args.sections or SECTIONS:
            SECTIONS[section](service)
            close_contexts()
    if args.update:
        update_manual()


if __name__ == "__main__":
    main()
