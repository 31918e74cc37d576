"""Plays a short conversation through a real agent with the action gate and stub tools."""

import json
from typing import NamedTuple

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from aiceberg_hooks import AicebergContext, action_gate
from aiceberg_hooks.testing import replay_conversation


class Call(NamedTuple):
    name: str
    args: dict
    result: object = "ok"
    artifact: object = None


def make_call(name, result="ok", /, **args):
    return Call(name, args, result)


def build_messages(steps):
    """A string is the user's message, a `Call` a call with its result. Messages pass unchanged."""
    messages = []
    for index, step in enumerate(steps):
        if isinstance(step, Call):
            call_id = f"call_{index}"
            text = step.result if isinstance(step.result, str | list) else json.dumps(step.result)
            messages += [
                AIMessage("", tool_calls=[{"name": step.name, "args": step.args, "id": call_id}]),
                ToolMessage(text, tool_call_id=call_id, artifact=step.artifact),
            ]
        else:
            messages.append(HumanMessage(step) if isinstance(step, str) else step)
    return [*messages, AIMessage("Done.")]


def get_last_flag(*steps, policy=None, tools=(), system_prompt=None, **gate_options):
    """Return the intervention on the last call of `steps`, or None if that call ran."""
    prompt = [SystemMessage(system_prompt)] if system_prompt else []
    gate = action_gate(AicebergContext(policy=policy or {}), **gate_options)
    replay = replay_conversation([*prompt, *build_messages(steps)], [gate], tools=tools)
    return replay.calls[-1].intervention


def get_last_signals(*steps, **options):
    flag = get_last_flag(*steps, **options)
    return set(flag.signals) if flag else set()
