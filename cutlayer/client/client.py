"""The client's entry point."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote, urlencode

import msgspec
import platformdirs

from cutlayer.client import job
from cutlayer.client.cache import Cache
from cutlayer.client.demands import Demands, Names, listed, required_verdicts
from cutlayer.client.loader import Loader
from cutlayer.client.model import Model
from cutlayer.client.transport import Transport
from cutlayer.errors import InputError
from cutlayer.formats.jobs import JobPage, JobStatus, JobSummary
from cutlayer.formats.statement import parse_publishers


class Token(msgspec.Struct, frozen=True):
    token: str
    expires_at: str


class Client:
    """Talks to one server.

    Args:
        url: The server's address. By default CUTLAYER_URL, or else http://127.0.0.1:8000.
        key: A server key, a token, or a function that returns a token and is called again when that expires. By
            default CUTLAYER_KEY.
        publisher: The public key that must have signed each model, or several. By default CUTLAYER_PUBLISHER.
        max_bits: Refuse an extractor that sends more bits a sample.
        require_verdict: Refuse a model whose audit has another verdict than this, or than one of these.
        cache: A writable folder for bundles and statements. By default CUTLAYER_CACHE, or else the user's cache folder.
        timeout: The seconds that a call may take, retries included.

    Raises:
        InputError: There is no key, or the URL or a publisher's key is malformed.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | Callable[[], str] | None = None,
        *,
        publisher: str | Sequence[str] | None = None,
        max_bits: float | None = None,
        require_verdict: Names | None = None,
        cache: str | Path | None = None,
        timeout: float = 30,
    ) -> None:
        key = key or os.environ.get("CUTLAYER_KEY")
        if not key:
            raise InputError("There is no key. Pass one or set CUTLAYER_KEY; `cutlayer keys create NAME` makes one.")
        self._transport = Transport(url or os.environ.get("CUTLAYER_URL") or "http://127.0.0.1:8000", key, timeout)
        self._publishers = parse_publishers(publisher or os.environ.get("CUTLAYER_PUBLISHER", ""))
        self._max_bits = max_bits
        self._verdicts = required_verdicts(require_verdict)
        self._cache = Path(cache or os.environ.get("CUTLAYER_CACHE") or platformdirs.user_cache_path("cutlayer"))

    def model(
        self,
        name: str,
        *,
        max_bits: float | None = None,
        require_verdict: Names | None = None,
        require_private: Names = (),
        max_limit: float | None = None,
        min_sequence: int = 0,
    ) -> Model:
        """Fetch a model's statement and bundle, verify both, and run the bundle's self-test.

        The demands hold for every later version of the model too. `require_private` and `max_limit` also demand the
        verdict "pass", unless `require_verdict` says otherwise.

        Args:
            name: The name that the model was published under.
            max_bits: Replaces the client's for this model.
            require_verdict: Replaces the client's for this model.
            require_private: Refuse a model whose audit did not test these private labels.
            max_limit: Refuse a model whose audit allowed a leak of more points.
            min_sequence: Refuse an older statement than this, even on a device that has lost its cache.

        Returns:
            The model, ready to extract and predict.

        Raises:
            TrustError: The model is not what the publisher signed, is older than one seen before, or fails a demand.
            FormatError: The bundle is damaged, is too new for this client, or fails its self-test.
            ServiceError: The server refused, or cannot be reached and the model is not in the cache.
            InputError: There is no publisher, or the cache cannot be used.
        """
        if not self._publishers:
            raise InputError(
                "There is no publisher to verify the model against. "
                "Pass one or set CUTLAYER_PUBLISHER; `cutlayer keys create` shows it."
            )
        cache = Cache(self._cache, self._transport, name)
        max_bits = self._max_bits if max_bits is None else max_bits
        verdicts = required_verdicts(require_verdict) or self._verdicts
        demands = Demands(max_bits, verdicts, listed(require_private), max_limit, min_sequence)
        return Model(Loader(name, cache, self._publishers, demands))

    def job(self, job_id: str) -> job.Job:
        """Pick up a job by its id. Its results have the server's scores, since its samples are not at hand.

        Args:
            job_id: The `id` of a job that this key, or this token's subject, submitted.

        Returns:
            The job as it stands now.

        Raises:
            ServiceError: There is no such job for this caller, or the server cannot be reached.
        """
        found = self._transport.request("GET", job.path(job_id), job.Job, deadline=self._transport.deadline())
        return job.bind(found, self._transport)

    def jobs(
        self,
        *,
        subject: str | None = None,
        model: str | None = None,
        status: JobStatus | None = None,
        reference: str | None = None,
        page_size: int = 100,
    ) -> Iterator[JobSummary]:
        """List the jobs of this key, or of this token's subject, newest first. Pages are fetched as they are needed.

        Args:
            subject: Only this subject's.
            model: Only this model's.
            status: Only those with this status.
            reference: Only those with this reference.
            page_size: How many to fetch at a time, up to 1,000.

        Yields:
            Each job without its results, which `job(id)` has.

        Raises:
            ServiceError: The service has no ledger, refused a filter, or cannot be reached.
        """
        asked = {"subject": subject, "model": model, "status": status, "reference": reference, "limit": page_size}
        while True:
            query = urlencode({name: value for name, value in asked.items() if value is not None})
            page = self._transport.request("GET", f"/v1/jobs?{query}", JobPage, deadline=self._transport.deadline())
            yield from page.jobs
            if not page.next_cursor:
                return
            asked["cursor"] = page.next_cursor

    def erase_subject(self, subject: str) -> None:
        """Erase all that the service holds about a subject, and end its tokens. This needs a server key.

        Args:
            subject: As given to `create_token`. One that the service does not know is no error.

        Raises:
            InputError: The subject is empty.
            ServiceError: The client has a token, or the erasure may be incomplete. Calling again is safe.
        """
        if not subject:
            raise InputError("Name the subject to erase.")
        # Dots are escaped too, or a subject named ".." would be taken for a step in the path.
        path = "/v1/subjects/" + quote(subject, safe="").replace(".", "%2E")
        self._transport.request("DELETE", path, type(None), deadline=self._transport.deadline())

    def create_token(
        self,
        subject: str | None = None,
        *,
        models: Sequence[str] | None = None,
        ttl: int = 900,
        webhook_url: str | None = None,
        reference: str | None = None,
        enroll: bool = False,
        galleries: Sequence[str] | None = None,
    ) -> Token:
        """Make a token for a device. This needs a server key.

        Args:
            subject: Whom the token is for. Tokens of one subject share their jobs and limits. By default, a new one.
            models: The models that it may use. By default, all of the key's.
            ttl: The seconds for which it holds, up to a day.
            webhook_url: Where each of its jobs is sent when it ends. The device does not learn this.
            reference: A text of your own that each of its jobs carries.
            enroll: Whether it may enrol in, list and forget from its subject's own gallery.
            galleries: The shared galleries that it may search.

        Returns:
            The token, and when it expires.

        Raises:
            ServiceError: The key may not grant this, or the server cannot be reached.
        """
        asked = {"subject": subject, "models": models, "ttl": ttl, "webhook_url": webhook_url, "reference": reference}
        asked |= {"enroll": enroll, "galleries": galleries}
        return self._transport.request(
            "POST",
            "/v1/tokens",
            Token,
            body=msgspec.json.encode(asked),
            headers={"Content-Type": "application/json"},
            deadline=self._transport.deadline(),
        )
