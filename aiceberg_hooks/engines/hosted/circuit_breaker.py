"""A circuit breaker that shortens requests while the service is unavailable."""

import time

_LATENCY_SMOOTHING = 0.25  # the weight of a new sample in the exponential moving average
_PROBE_LATENCY_FACTOR = 4
_PROBE_TIMEOUT_RATIO = 0.1
_MIN_PROBE_TIMEOUT_SECONDS = 1.0  # a healthy service also needs time for a new connection
_FULL_PROBE_INTERVAL_FACTOR = 3


class CircuitBreaker:
    """Opens when a request exhausts its retries, and closes on the next response.

    An open circuit rejects no request. Each one is a probe: a single attempt with a short timeout,
    so that runs fail fast and recovery is detected at once.

    Args:
        timeout: The timeout of a request while the circuit is closed, in seconds.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._opened_at: float | None = None
        self._mean_latency = 0.0

    def acquire_probe_timeout(self) -> float | None:
        """Return the timeout for a probe in seconds, or None if the circuit is closed.

        Periodically one probe gets the full timeout, in case the service has recovered with a
        higher latency.
        """
        if (opened_at := self._opened_at) is None:
            return None
        if (now := time.monotonic()) - opened_at > _FULL_PROBE_INTERVAL_FACTOR * self._timeout:
            self._opened_at = now
            return self._timeout
        return max(
            _PROBE_LATENCY_FACTOR * self._mean_latency,
            _PROBE_TIMEOUT_RATIO * self._timeout,
            _MIN_PROBE_TIMEOUT_SECONDS,
        )

    def record_success(self, latency: float) -> None:
        """Close the circuit after a response that took `latency` seconds."""
        self._opened_at = None
        self._mean_latency += _LATENCY_SMOOTHING * (latency - self._mean_latency)

    def record_failure(self) -> None:
        """Open the circuit, unless it is already open."""
        self._opened_at = self._opened_at or time.monotonic()
