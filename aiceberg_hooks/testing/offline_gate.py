"""A copy of the action gate that calls no authorizer model."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..hooks.authorization import _ModelAuthorizer, build_authorize
from ..runtime.subscriptions import Subscription
from ..taint.authorizer import AuthorizationRequest
from ..taint.tool_catalog import ToolSettings


class OfflineGate:
    """Replaces the gate's authorizer model with the worst case, which approves every call.

    An authorizer function is the user's code, like a rule, and is kept.

    Attributes:
        subscriptions: The copies of the gate's `subscriptions`.
        authorized_tools: The tools whose calls the replacement has approved.
    """

    def __init__(self, subscriptions: Sequence[Subscription]) -> None:
        evaluators: list[Any] = [subscription.evaluate for subscription in subscriptions]
        gate = copy.copy(evaluators[0].__self__)
        self.settings: ToolSettings = gate._settings
        self.authorized_tools: set[str] = set()
        self.has_model_authorizer = isinstance(
            getattr(gate._authorize, "__self__", None), _ModelAuthorizer
        )
        self.has_function_authorizer = bool(gate._authorize) and not self.has_model_authorizer
        if self.has_model_authorizer:
            gate._authorize = build_authorize(self._approve_call)
        self.subscriptions = [
            replace(subscription, evaluate=getattr(gate, evaluator.__name__))
            for subscription, evaluator in zip(subscriptions, evaluators, strict=True)
        ]

    def _approve_call(self, request: AuthorizationRequest) -> bool:
        self.authorized_tools.add(request.tool_call["name"])
        return True
