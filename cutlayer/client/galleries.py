"""A model's calls that change and list its live galleries. A search is an ordinary job."""

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from cutlayer.client.loader import Loaded, Loader
from cutlayer.client.sending import Samples, idempotency_header, kept
from cutlayer.errors import InputError
from cutlayer.formats.galleries import OWN, Enrollment, Entry, EntryList, Removal
from cutlayer.formats.outputs import Result

Answer = TypeVar("Answer")


class Verification(Result, frozen=True, gc=False):
    """A result that is true only if it matched, so that `if model.verify(...)` lets no stranger in."""

    def __bool__(self) -> bool:
        return bool(self.match)


class Galleries(abc.ABC):
    """The part of `Model` that is about live galleries.

    The gallery "own" is the subject's, and a server key says whose with `subject`. Any other name is a gallery that the
    key's subjects share. Every call raises ServiceError when the server refuses or cannot be reached.
    """

    _loader: Loader
    _loaded: Loaded

    def enroll(
        self,
        samples: Iterable[Any],
        *,
        label: str | Sequence[str],
        gallery: str = OWN,
        subject: str | None = None,
        distinct: bool = False,
        idempotency_key: str | None = None,
    ) -> list[str]:
        """Add an entry for each sample: all of them, or none. Only features are sent, and the next job finds them.

        Args:
            samples: A list of samples, or an array with one in each row.
            label: What a match is called: one label for all the samples, or one for each.
            gallery: The gallery's name. Enrolling makes it.
            subject: With a server key, whose own gallery is meant.
            distinct: Leave out samples whose features their label already has.
            idempotency_key: Enrolling again under the same key adds nothing. By default, a new key.

        Returns:
            The new entries' ids.

        Raises:
            InputError: The extractor cannot take a sample.
        """
        samples, transport = kept(samples), self._loader.transport
        if not len(samples):
            raise InputError("Enrolling needs one or more samples.")
        fields = {**_label_fields(label), "subject": subject, "distinct": distinct}
        headers = {"Content-Type": "application/json", **idempotency_header(idempotency_key)}

        def send(loaded: Loaded) -> Enrollment:
            features = loaded.extractor.extract(samples).tolist()
            body = msgspec.json.encode({"extractor": loaded.statement.extractor, "features": features, **fields})
            path = self._entries_path(gallery)
            return transport.request(
                "POST", path, Enrollment, body=body, headers=headers, deadline=transport.deadline()
            )

        return self._with_serving_extractor(send).ids

    def verify(
        self, sample: Any, *, label: str, gallery: str = OWN, subject: str | None = None, timeout: float | None = None
    ) -> Verification:
        """Compare a sample with one label's entries only. A label that has none is no match.

        Args:
            sample: One sample.
            label: What the sample is claimed to be.
            gallery: The gallery that holds the label.
            subject: With a server key, whom the job is for.
            timeout: The most seconds to wait. By default, the client's.

        Returns:
            A result whose `match` says whether the claim holds. As a condition, it is true only then.

        Raises:
            JobError: The job ended without a result.
            WaitTimeout: No result came in time.
        """
        # Without either, the job would be a search, and a match with anything would pass for the claim.
        if label is None or gallery is None:
            raise InputError("verify needs the label that is claimed, and its gallery.")
        (result,) = self._results([sample], {"gallery": gallery, "label": label, "subject": subject}, timeout)
        return Verification(**msgspec.structs.asdict(result))

    def entries(self, *, gallery: str = OWN, label: str | None = None, subject: str | None = None) -> list[Entry]:
        """List a gallery's entries, from every extractor.

        Args:
            gallery: The gallery's name.
            label: List only this label's.
            subject: With a server key, whose own gallery is meant.

        Returns:
            Each entry's id, label, extractor and time of enrolment.
        """
        transport = self._loader.transport
        found: list[Entry] = []
        after = None
        while True:
            path = self._entries_path(gallery, label=label, subject=subject, after=after)
            page = transport.request("GET", path, EntryList, deadline=transport.deadline())
            found += page.entries
            if (after := page.next) is None:
                return found

    def outdated_labels(self, *, gallery: str = OWN, subject: str | None = None) -> list[str]:
        """The labels to enrol again, because all their entries are from another extractor than this model's.

        Args:
            gallery: The gallery's name.
            subject: With a server key, whose own gallery is meant.

        Returns:
            The labels, sorted.
        """
        entries, extractor = self.entries(gallery=gallery, subject=subject), self._loaded.statement.extractor
        current = {entry.label for entry in entries if entry.extractor == extractor}
        return sorted({entry.label for entry in entries} - current)

    def forget(
        self,
        *,
        label: str | None = None,
        id: str | None = None,
        extractor: str | None = None,
        gallery: str = OWN,
        subject: str | None = None,
    ) -> int:
        """Remove entries for good. Give one of `label`, `id` and `extractor`.

        Args:
            label: Remove this label's entries, from every extractor.
            id: Remove this entry.
            extractor: Remove every entry that this extractor made.
            gallery: The gallery's name.
            subject: With a server key, whose own gallery is meant.

        Returns:
            How many were removed.
        """
        transport = self._loader.transport
        path = self._entries_path(gallery, label=label, id=id, extractor=extractor, subject=subject)
        return transport.request("DELETE", path, Removal, deadline=transport.deadline()).removed

    def _entries_path(self, gallery: str, **query: str | None) -> str:
        given = {name: value for name, value in query.items() if value is not None}
        return f"{self._loader.path}/galleries/{quote(gallery, safe='')}/entries?{urlencode(given)}"

    @abc.abstractmethod
    def _results(self, samples: Samples, options: dict[str, Any], timeout: float | None) -> list[Result]: ...

    @abc.abstractmethod
    def _with_serving_extractor(self, send: Callable[[Loaded], Answer]) -> Answer: ...


def _label_fields(label: str | Sequence[str]) -> dict[str, Any]:
    # `str` also turns numpy's strings, which JSON cannot encode, into plain ones.
    if isinstance(label, str):
        return {"label": str(label)}
    labels = list(label) if isinstance(label, Iterable) else [label]
    if not all(isinstance(each, str) for each in labels):
        raise InputError("label must be a text, or a list with a text for each sample.")
    return {"labels": list(map(str, labels))}
