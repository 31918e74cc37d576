"""The client for Aiceberg's event API."""

import math
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import batched
from typing import Any, Unpack, override

from ...core.cache import Cache
from ...core.errors import ConfigError, Unavailable
from ...core.events import Event
from ...core.metadata import Metadata, resolve_metadata
from ...core.text_edits import apply_edits, build_redactions
from ...core.thread_pool import ThreadPool
from ...core.verdicts import PASSED, Action, Finding, Verdict, make_unavailable_verdict
from ...detectors import builtin
from ..embedded import EmbeddedEngine
from ..redacted_event import RedactedEvent, merge_verdicts
from .serialization import (
    build_child_event,
    group_events,
    join_events,
    parse_response,
    serialize_texts,
    split_event,
)
from .settings import Connection, Settings, load_settings
from .transport import RequestRejectedError, Transport

_MAX_PART_THREADS = 64
_MAX_BATCH_THREADS = 32
_MAX_RENEWED_SESSIONS = 4096
_BATCH_SPLIT_FACTOR = 8  # a batch that does not pass is split into this many batches
_SESSION_START_DELAY_SECONDS = 0.003  # lets the service read a session's first event first
_STALE_ID_STATUSES = (400, 404, 409, 410, 422)  # may mean an unknown session_id or event_id
_MAX_QUOTED_CHARS = 200
_DEFAULT_HINT = "check AICEBERG_PROFILE_ID or AICEBERG_USE_CASE_ID"
_HINTS_BY_STATUS = {
    401: "check AICEBERG_API_KEY (a new key can take 15 minutes to work)",
    403: "check AICEBERG_API_KEY, and that it may use AICEBERG_PROFILE_ID or AICEBERG_USE_CASE_ID",
    404: "check AICEBERG_API_URL, and AICEBERG_PROFILE_ID or AICEBERG_USE_CASE_ID",
}


class HostedEngine:
    """Checks events with the Aiceberg service.

    Args:
        metadata: Fields to send with every event, or a function from the run's context to them.
        local: An engine to run first. Values that it redacts or masks are not sent to the service.
        connection: Settings that override the `AICEBERG_*` environment variables.

    Raises:
        ConfigError: A connection setting is missing or invalid.
    """

    def __init__(
        self,
        *,
        metadata: Metadata | None = None,
        local: EmbeddedEngine | None = None,
        _settings: Settings | None = None,
        **connection: Unpack[Connection],
    ) -> None:
        self._settings = _settings or load_settings(connection)
        self._transport = Transport(self._settings)
        self._metadata = metadata
        self._part_pool = ThreadPool(_MAX_PART_THREADS)
        self._batch_pool = ThreadPool(_MAX_BATCH_THREADS)
        self._renewed_session_ids: Cache[str] = Cache(_MAX_RENEWED_SESSIONS)
        self.local = local
        self.policy = local.policy if local else None
        self.timeout = self._settings.timeout

    @override
    def __repr__(self) -> str:
        return f"HostedEngine({self._settings.url.partition('?')[0]})"

    def close(self) -> None:
        """Release the threads and connections. The engine remains usable."""
        self._part_pool.release_threads()
        self._batch_pool.release_threads()
        self._transport.close()

    def check(self, event: Event) -> Verdict:
        """Return the verdict on `event`.

        Raises:
            Unavailable: The service returned no verdict within `timeout`. With `local`, the
                verdict has `error` set instead, so that it keeps the local findings.
            ConfigError: The service rejected the API key or another setting.
        """
        return self._check_event(event) if self.local is None else self.check_many([event])[0]

    def check_many(self, events: Sequence[Event]) -> list[Verdict]:
        """Return one verdict for each of `events`, which are sent in batches.

        The verdict on an event that could not be checked has `error` set.

        Raises:
            ConfigError: The service rejected the API key or another setting.
        """
        if self.local is None:
            return self._check_in_batches(events)
        local_verdicts = [self.local.check(event) for event in events]
        redacted_events = [
            RedactedEvent(event, verdict.findings)
            for event, verdict in zip(events, local_verdicts, strict=True)
        ]
        service_verdicts = self._check_in_batches([redacted.event for redacted in redacted_events])
        return [
            _merge_with_local(event, local_verdict, redacted.map_to_original(service_verdict))
            for event, local_verdict, redacted, service_verdict in zip(
                events, local_verdicts, redacted_events, service_verdicts, strict=True
            )
        ]

    def _check_in_batches(self, events: Sequence[Event]) -> list[Verdict]:
        """Split each batch that does not pass, until the events that cause that are isolated."""
        verdicts: dict[int, Verdict] = {}
        index_groups = list(group_events(events))
        while index_groups:
            first, *rest = ([events[index] for index in indexes] for indexes in index_groups)
            futures = [self._batch_pool.submit(self._check_batch, batch) for batch in rest]
            batch_verdicts = [self._check_batch(first), *(future.result() for future in futures)]
            unresolved_groups = []
            for indexes, verdict in zip(index_groups, batch_verdicts, strict=True):
                if len(indexes) == 1 or verdict.clean or verdict.error:
                    verdicts |= dict.fromkeys(indexes, verdict)
                else:
                    batch_size = math.ceil(len(indexes) / _BATCH_SPLIT_FACTOR)
                    unresolved_groups += [*map(list, batched(indexes, batch_size, strict=False))]
            index_groups = unresolved_groups
        return [verdicts[index] for index in range(len(events))]

    def _check_batch(self, events: Sequence[Event]) -> Verdict:
        try:
            if len(events) == 1:
                return self._check_event(events[0])
            return self._check_parts(join_events(events))[0]
        except Unavailable as error:
            return make_unavailable_verdict(str(error))

    def _check_event(self, event: Event) -> Verdict:
        verdict, needs_redaction = self._check_parts(event)
        if not needs_redaction or verdict.outcome == "blocked":
            return verdict
        # The service returns no redacted text, so redact locally and check the result.
        findings = tuple(
            finding._replace(action="redact")
            for finding in builtin.find_sensitive_values(event.text)
        )
        if findings:
            redacted = build_child_event(RedactedEvent(event, findings).event, verdict.event_id)
            if self._check_parts(redacted)[0].outcome == "passed":
                text = apply_edits(event.text, build_redactions(findings))
                return replace(verdict, text=text, findings=findings)
        return replace(verdict, outcome="blocked")

    def _check_parts(self, event: Event) -> tuple[Verdict, bool]:
        """Return the strictest verdict on the parts of `event`, and whether any needs redaction."""
        first, *rest = split_event(event)
        futures = [self._part_pool.submit(self._post_event, part) for part in rest]
        try:
            results = [self._post_event(first), *(future.result() for future in futures)]
        finally:
            for future in futures:  # after a failure, the queued parts are not needed
                future.cancel()
        verdict = reduce(Verdict.merge, (verdict for verdict, _ in reversed(results)), PASSED)
        return verdict, any(needs_redaction for _, needs_redaction in results)

    def _post_event(self, event: Event) -> tuple[Verdict, bool]:
        """Send `event`. If the service rejects its session id or input id, resend it without."""
        session_id, input_event_id = event.link.session_id, event.link.input_event_id
        while renewed_id := self._renewed_session_ids.get(session_id):
            session_id = renewed_id
        deadline = time.monotonic() + self.timeout
        on_sent = self._wait_for_session_start(event)
        expired_id = None
        while True:
            try:
                body = self._build_body(event, session_id, input_event_id, bool(expired_id))
                response = self._transport.post_json(body, deadline, on_sent)
                break
            except RequestRejectedError as error:
                has_stale_id = error.status in _STALE_ID_STATUSES
                is_session_error = "session" in error.response_body.lower() or (
                    has_stale_id and not input_event_id
                )
                if session_id and not expired_id and is_session_error:
                    # Deterministic, so that all checks in flight move to the same new session.
                    expired_id = session_id
                    session_id = str(uuid.uuid5(uuid.NAMESPACE_OID, expired_id))
                elif has_stale_id and input_event_id:
                    input_event_id = None
                else:
                    raise self._build_config_error(error) from None
        if expired_id and session_id:
            self._renewed_session_ids.put(expired_id, session_id)
        return parse_response(response, event, session_id)

    def _wait_for_session_start(self, event: Event) -> Callable[[], None]:
        """Wait until the session's first event is sent. Return `on_sent` for `event`."""
        session_sent = event.link.session_sent
        if session_sent and event.link.session_start:
            return session_sent.set
        if session_sent and not session_sent.is_set():
            session_sent.wait(self.timeout / 2)
            time.sleep(_SESSION_START_DELAY_SECONDS)
        return lambda: None

    def _build_body(
        self, event: Event, session_id: str | None, input_event_id: str | None, is_renewed: bool
    ) -> dict[str, Any]:
        link = event.link
        starts_session = link.session_start or (
            is_renewed and link.opens and event.type == "user_agt"
        )
        correlation_ids = {
            "id": link.input_id if input_event_id else link.id,
            "run_id": link.run_id,
            "thread_id": link.thread_id,
            "agent": link.agent,
            "parent_id": link.parent_id or (None if input_event_id else link.input_id),
            "parent_event_id": link.parent_event_id,
        }
        return {
            **self._settings.routes[event.type],
            **({"session_id": session_id} if session_id else {}),
            **({"session_start": True} if starts_session and event.side == "input" else {}),
            **serialize_texts(event, input_event_id),
            "event_type": event.type,
            "forward_to_llm": False,
            "metadata": {
                **{name: value for name, value in correlation_ids.items() if value},
                **resolve_metadata(self._metadata, event.context),
                **event.metadata,
            },
        }

    def _build_config_error(self, error: RequestRejectedError) -> ConfigError:
        if error.status < 400:
            return ConfigError("the service redirects: set AICEBERG_API_URL to the final URL")
        body = error.response_body
        for secret in " ".join(self._settings.headers.values()).split():
            body = body.replace(secret, "***")
        hint = _HINTS_BY_STATUS.get(error.status, _DEFAULT_HINT)
        return ConfigError(
            f"Aiceberg returned HTTP {error.status} {body[:_MAX_QUOTED_CHARS]!r}: {hint}"
        )


def _merge_with_local(event: Event, local_verdict: Verdict, service_verdict: Verdict) -> Verdict:
    # A policy recomputes the outcome from the findings, so the service's outcome needs one too.
    if local_verdict.findings and service_verdict.stops():
        action: Action = "flag" if service_verdict.outcome == "flagged" else "block"
        finding = Finding("aiceberg", 0, len(event.text), action)
        service_verdict = replace(service_verdict, findings=(*service_verdict.findings, finding))
    return merge_verdicts(event.text, local_verdict, service_verdict)
