"""A model on the device: its verified extractor, and the jobs that it submits."""

import itertools
import secrets
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cutlayer.bundle import Bundle
from cutlayer.client.cache import Cache, offline_deadline
from cutlayer.client.job import GRACE_SECONDS, Job, Result, bind, prefer
from cutlayer.client.transport import RETRIED
from cutlayer.errors import InputError, ServiceError, TrustError
from cutlayer.extractor import Extractor
from cutlayer.signing import Signed, Statement, verify
from cutlayer.wire import Array

JOB_ROWS, JOB_BYTES, JOB_SCORES, JOBS_IN_FLIGHT = 256, 1 << 20, 50_000, 4


class Loaded(NamedTuple):
    statement: Statement
    extractor: Extractor


class Model:
    def __init__(self, name: str, cache: Cache, publishers: Sequence[Ed25519PublicKey], max_bits: float | None) -> None:
        self.name = name
        self._path = f"/v1/models/{quote(name, safe='')}"
        self._cache = cache
        self._transport = cache.transport
        self._publishers = publishers
        self._max_bits = max_bits
        self._lock = threading.Lock()
        self._loaded = self._load(offline=True)

    @property
    def extractor(self) -> Extractor:
        return self._loaded.extractor

    @property
    def bits(self) -> float:
        """The most that one sample's features can tell the server."""
        return self._loaded.extractor.features.bits

    @property
    def verdict(self) -> str:
        """What the publisher's audit found: pass, inconclusive or unmeasured."""
        return self._loaded.statement.verdict

    def refresh(self) -> None:
        """Take up the model's newest extractor."""
        self._loaded = self._load(offline=False)

    def extract(self, samples: Iterable[Any]) -> Array:
        """The features that `submit` would send. This needs no network."""
        return self.extractor.extract(_several(samples))

    def predict(self, sample: Any, *, head: str | None = None, top_k: int = 5, timeout: float | None = None) -> Result:
        """The result for one array, image, text or row."""
        return self._results([sample], {"head": head, "top_k": top_k}, timeout)[0]

    def predict_many(
        self, samples: Iterable[Any], *, head: str | None = None, top_k: int = 5, timeout: float | None = None
    ) -> Iterator[Result]:
        """A result for each sample, in order. They go as many-row jobs, several at once; `timeout` is for each job."""
        source, rows = (
            iter(_several(samples)),
            max(1, min(JOB_ROWS, JOB_BYTES // self.extractor.features.row_bytes, JOB_SCORES // max(top_k, 1))),
        )
        flying: deque[Future[list[Result]]] = deque()
        with ThreadPoolExecutor(JOBS_IN_FLIGHT) as threads:
            while chunk := list(itertools.islice(source, rows)):
                flying.append(threads.submit(self._results, chunk, {"head": head, "top_k": top_k}, timeout))
                if len(flying) > JOBS_IN_FLIGHT:
                    yield from flying.popleft().result()
            for future in flying:
                yield from future.result()

    def submit(
        self,
        samples: Iterable[Any],
        *,
        webhook_url: str | None = None,
        reference: str | None = None,
        head: str | None = None,
        top_k: int = 5,
        deadline: float | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Queue one job with a row for each sample. It expires if it has not started within `deadline` seconds."""
        options = {"webhook_url": webhook_url, "reference": reference, "head": head, "top_k": top_k}
        return self._send(
            list(_several(samples)), {**options, "deadline": deadline}, idempotency_key, None, wait=False
        )[0]

    def _results(self, samples: list[Any], options: dict[str, Any], timeout: float | None) -> list[Result]:
        job, left = self._send(samples, options, None, timeout, wait=True)
        return job.wait(left).results or []

    def _send(
        self, samples: list[Any], options: dict[str, Any], key: str | None, timeout: float | None, wait: bool
    ) -> tuple[Job, float]:
        """Submit samples. Returns the job, and the seconds that are left of the timeout."""
        # A timeout may still have stored the job, so every try carries the same key.
        headers = {"Content-Type": "application/octet-stream", "Idempotency-Key": key or secrets.token_hex(16)}
        given = {name: value for name, value in options.items() if value is not None}
        while True:
            loaded = self._loaded
            body = loaded.extractor.features.encode(loaded.extractor.extract(samples))
            path = f"{self._path}/jobs?{urlencode({'extractor': loaded.statement.extractor, **given})}"
            deadline = self._transport.deadline(timeout)
            try:
                job = self._transport.request(
                    "POST",
                    path,
                    Job,
                    body=body,
                    headers=headers | prefer(deadline) if wait else headers,
                    deadline=deadline + GRACE_SECONDS * wait,
                )
                return bind(job, self._transport), deadline - self._transport.deadline(0)
            except ServiceError as error:
                if error.kind not in {"retired", "unknown-extractor"} or not self._replace(loaded):
                    raise

    def _replace(self, stale: Loaded) -> bool:
        with self._lock:
            if self._loaded is stale:
                self.refresh()
            return self._loaded.statement.extractor != stale.statement.extractor

    def _load(self, offline: bool) -> Loaded:
        known = self._known()
        try:
            deadline = offline_deadline(self._transport) if known and offline else self._transport.deadline()
            signed = self._transport.request("GET", self._path, Signed, deadline=deadline)
        except ServiceError as error:
            if known and offline and error.status in {None, *RETRIED}:
                return self._open(known)
            raise
        statement = verify(signed, self._publishers, self.name)
        if known and statement.sequence < known.sequence:
            raise TrustError(
                f'The server offers an older sequence of "{self.name}" than this device has seen. '
                "If its data was restored, the publisher must run `cutlayer models promote`."
            )
        loaded = self._open(statement)
        if statement != known:
            self._cache.keep(self.name, signed)
        return loaded

    def _known(self) -> Statement | None:
        signed = self._cache.statement(self.name)
        try:
            return verify(signed, self._publishers, self.name) if signed else None
        except TrustError:
            # It was signed by a key that this app no longer pins.
            return None

    def _open(self, statement: Statement) -> Loaded:
        if self._max_bits is not None and statement.bits > self._max_bits:
            raise TrustError(
                f'"{self.name}" sends {statement.bits:g} bits a sample, but max_bits is {self._max_bits:g}.'
            )
        bundle = Bundle.read(self._cache.bundle(statement.extractor))
        if bundle.manifest.features.bits > statement.bits + 1e-6:
            raise TrustError(f'The bundle of "{self.name}" sends more bits than its statement says.')
        return Loaded(statement, Extractor(bundle))


def _several(samples: Iterable[Any]) -> Iterable[Any]:
    # Each of these can be iterated, but would be taken apart into letters or keys.
    if isinstance(samples, str | bytes | dict | Path):
        raise InputError("This takes a list of samples. For one sample, put it in a list or use predict().")
    return samples
