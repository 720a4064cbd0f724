"""What a device keeps for a model: the newest statement that it has verified, and that statement's bundle."""

import contextlib
from pathlib import Path

import msgspec

from cutlayer.client.transport import Retry, Transport
from cutlayer.errors import ServiceError, TrustError
from cutlayer.files import write_atomically
from cutlayer.formats.limits import MAX_BUNDLE_BYTES
from cutlayer.formats.release import digest
from cutlayer.formats.statement import Signed


class OfferedOutput(msgspec.Struct, frozen=True):
    """What a head answers with.

    Attributes:
        kind: `class`, `tags`, `numbers` or `match`.
        size: What one row's result counts toward a job's limit, besides the labels that `top_k` ranks.
        shape: For numbers, the shape of a result's `values`.
        names: For numbers, what each one is, if they have names.
    """

    kind: str = "class"
    size: int = 0
    shape: tuple[int, ...] = ()
    names: tuple[str, ...] = ()


class Offer(Signed, frozen=True):
    """A signed statement, with what the server says of the model's heads. That part is not signed."""

    heads: tuple[str, ...] = ()
    outputs: dict[str, OfferedOutput] = msgspec.field(default_factory=dict)


class Cache:
    def __init__(self, root: Path, transport: Transport, model: str) -> None:
        self.folder = root / "1" / digest(f"{transport.url} {model}".encode())
        self.transport = transport

    def statement(self) -> Offer | None:
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(_read(self.folder / "statement"), type=Offer)
        return None

    def keep(self, offer: Offer, bundle_id: str) -> None:
        """Store a newer statement, and drop the bundles that it replaces."""
        write_atomically(self.folder / "statement", msgspec.json.encode(offer))
        for path in [*self.folder.glob("*.bundle"), *self.folder.glob("*.part")]:
            if path.stem != bundle_id:
                path.unlink(missing_ok=True)

    def bundle(self, bundle_id: str) -> bytes:
        """The bundle with this SHA-256, from the disk or the server."""
        path = self.folder / f"{bundle_id}.bundle"
        if digest(data := _read(path)) == bundle_id:
            return data
        part = path.with_suffix(".part")
        # Other processes write to the partial file too, so a resumed download that is wrong gets a second, whole try.
        resumed = _read(part)
        for start in [resumed, b""] if resumed else [b""]:
            if digest(data := self._download(bundle_id, part, bytearray(start))) == bundle_id:
                write_atomically(path, data)
                return data
        raise TrustError("The bundle's hash is not the one that the publisher signed. It was not run.")

    def _download(self, bundle_id: str, part: Path, data: bytearray) -> bytes:
        # A large bundle on a slow network may take long, so the deadline counts from the last progress.
        deadline, furthest = self.transport.deadline(), len(data)

        def attempt() -> None:
            nonlocal deadline, furthest
            headers = {"Range": f"bytes={len(data)}-"} if data else None
            try:
                with self.transport.open("GET", f"/v1/bundles/{bundle_id}", deadline, None, headers) as body:
                    if body.response.status != 206:
                        data.clear()
                    part.parent.mkdir(parents=True, exist_ok=True)
                    with part.open("ab" if data else "wb") as file:
                        for chunk in body:
                            data.extend(chunk)
                            file.write(chunk)
                            if len(data) > MAX_BUNDLE_BYTES:
                                raise TrustError("The server is sending a bundle larger than any can be.")
                            if len(data) > furthest:
                                furthest, deadline = len(data), self.transport.deadline()
                                body.deadline = deadline
            except ServiceError as error:
                if error.status == 416 and data:
                    data.clear()
                    raise Retry(str(error)) from None
                raise

        self.transport.persist(attempt, lambda: deadline)
        part.unlink(missing_ok=True)
        return bytes(data)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
