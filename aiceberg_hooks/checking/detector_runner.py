"""Execution of the user's detectors in worker threads, once for each distinct text."""

from asyncio import AbstractEventLoop
from collections.abc import Iterable, Sequence
from concurrent.futures import Future

from ..core.cache import Cache, compute_digest
from ..core.errors import ConfigError, Unavailable
from ..core.events import MAX_CHARS, Role
from ..core.thread_pool import ThreadPool, register_after_fork
from ..core.verdicts import Finding
from ..detectors import Detector
from .user_code import call_from_worker

type DetectorFuture = Future[tuple[Finding, ...]]

_MAX_CACHED_RESULTS = 2048
_MAX_THREADS = 64


class DetectorRunner:
    """Starts detectors, and shares each result among all checks of the same text."""

    def __init__(self, detectors: Iterable[Detector]) -> None:
        self.detectors = list(detectors) if isinstance(detectors, Iterable) else [None]
        if not all(isinstance(detector, Detector) for detector in self.detectors):
            raise ConfigError("detectors= takes a list of functions made with @detector(...)")
        self.thread_pool = ThreadPool(_MAX_THREADS)
        self._reset_cache()
        register_after_fork(self._reset_cache)  # a pending future has no thread in the child

    def _reset_cache(self) -> None:
        self._futures: Cache[DetectorFuture] = Cache(_MAX_CACHED_RESULTS)

    def start(
        self, texts: Sequence[tuple[str, Role]], loop: AbstractEventLoop | None = None
    ) -> list[list[DetectorFuture]]:
        """Return the futures for each text. A batch detector gets all new texts in one call."""
        futures: list[list[DetectorFuture]] = [[] for _ in texts]
        for detector in self.detectors:
            uncached: dict[str, DetectorFuture] = {}
            for (text, role), text_futures in zip(texts, futures, strict=True):
                if role in detector.roles and len(text) <= MAX_CHARS:
                    key, future = (detector, compute_digest(text)), Future[tuple[Finding, ...]]()
                    text_futures.append(self._futures.setdefault(key, future))
                    if text_futures[-1] is future:
                        uncached[text] = future
            batches = [uncached] if detector.batch else [dict([one]) for one in uncached.items()]
            for batch in filter(None, batches):
                self.thread_pool.submit(self._run_detector, detector, batch, loop)
        return futures

    def _run_detector(
        self, detector: Detector, batch: dict[str, DetectorFuture], loop: AbstractEventLoop | None
    ) -> None:
        texts = list(batch)
        try:
            if detector.batch:
                results = call_from_worker(detector.function, texts, loop)
            else:
                results = [call_from_worker(detector.function, texts[0], loop)]
            findings = [detector.findings(*pair) for pair in zip(texts, results, strict=True)]
        except BaseException as error:
            if not isinstance(error, ConfigError | Unavailable):
                # Only the type, because the message may quote the text.
                error = Unavailable(f"the detector {detector.name} raised {type(error).__name__}")
            for text, future in batch.items():
                self._futures.discard((detector, compute_digest(text)))
                future.set_exception(error)
        else:
            for future, text_findings in zip(batch.values(), findings, strict=True):
                future.set_result(text_findings)
