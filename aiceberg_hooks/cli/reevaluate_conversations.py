"""`evaluate` on recorded conversations: the decisions that a policy would change."""

import argparse
import json
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from ..context import AicebergContext
from ..core.errors import ConfigError
from ..hooks.action_gate import action_gate
from ..hooks.presets import AicebergMiddleware
from ..testing.conversations import load_conversations
from ..testing.offline_agent import OfflineAgent
from ..testing.replay_outcomes import Intervention
from .agent_loading import load_list, load_tools
from .terminal import EXIT_PASSED, format_line


def is_conversation_file(path: Path) -> bool:
    """Whether the first row of `path` is a list of messages, or an object that has one."""
    with path.open("rb") as file:
        first_row = next((line for line in file if line.strip(b"\xef\xbb\xbf \t\r\n")), b"")
    try:
        row = json.loads(first_row)
    except ValueError, RecursionError:
        return False
    return isinstance(row.get("messages") if isinstance(row, dict) else row, list)


def reevaluate_conversations(args: argparse.Namespace) -> int:
    """Replay `args.examples` under the present policy and `args.policy`, and print the changes."""
    if args.policy is None:
        raise ConfigError("to compare two policies on conversations, name the new one in --policy")
    conversations, tools = load_conversations(args.examples), load_tools(args.tools)
    decision_count, changes = 0, []
    with ExitStack() as stack:
        middleware = load_list("--middleware", args.middleware)
        if args.middleware is None:
            ctx = stack.enter_context(AicebergContext())
            middleware = [AicebergMiddleware(ctx), action_gate(ctx)]
        old_agent = stack.enter_context(OfflineAgent(tools, middleware))
        new_agent = stack.enter_context(OfflineAgent(tools, middleware, policy=args.policy))
        for row_number, conversation in tqdm(conversations.items(), disable=None, leave=False):
            old_outcomes = old_agent.replay(conversation).iter_outcomes()
            new_outcomes = new_agent.replay(conversation).iter_outcomes()
            for old, new in zip(old_outcomes, new_outcomes, strict=True):
                decision_count += 1
                if _get_action(old.intervention) != _get_action(new.intervention):
                    tqdm.write(
                        f"row {row_number}: {format_line(old.format_subject(), 120)}: "
                        f"{_format_action(old.intervention)} -> {_format_action(new.intervention)}"
                    )
                    changes.append(
                        {
                            "row": row_number,
                            **old.as_dict(),
                            "new_intervention": new.as_dict()["intervention"],
                        }
                    )
    print(f"{len(changes):,} of {decision_count:,} decisions would change")
    for limitation in old_agent.limitations:
        print(f"Not replayed: {format_line(limitation, 1000)}")
    if args.json:
        summary = {"replayed": decision_count, "changed": len(changes), "changes": changes}
        args.json.write_text(json.dumps(summary, indent=2, default=str))
    return EXIT_PASSED


def _get_action(intervention: Intervention | None) -> str:
    return intervention.action if intervention else "passed"


def _format_action(intervention: Intervention | None) -> str:
    return intervention.format_summary() if intervention else "passed"
