"""What a device keeps: bundles by id, and the newest statement that it has verified for each model."""

import hashlib
import time
from pathlib import Path

import msgspec

from cutlayer.client.transport import Retry, Transport
from cutlayer.errors import ServiceError, TrustError
from cutlayer.files import write_atomically
from cutlayer.release import digest
from cutlayer.signing import Signed

MOST_BUNDLE_BYTES = 1 << 30


class Cache:
    def __init__(self, folder: Path, transport: Transport) -> None:
        self.folder = folder / "1"
        self.transport = transport

    def statement(self, model: str) -> Signed | None:
        try:
            return msgspec.json.decode(self._statement_path(model).read_bytes(), type=Signed)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def keep(self, model: str, signed: Signed) -> None:
        write_atomically(self._statement_path(model), msgspec.json.encode(signed))

    def bundle(self, bundle_id: str) -> bytes:
        """The bundle with this SHA-256, from the disk or the server."""
        path = self.folder / f"{bundle_id}.bundle"
        if path.exists() and digest(data := path.read_bytes()) == bundle_id:
            return data
        part = path.with_suffix(".part")
        resumed = part.exists()
        data = self._download(bundle_id, part)
        if resumed and digest(data) != bundle_id:
            # The fault may lie in the part from before.
            data = self._download(bundle_id, part)
        if digest(data) != bundle_id:
            raise TrustError("The bundle's hash is not the one that the publisher signed. It was not run.")
        write_atomically(path, data)
        return data

    def _download(self, bundle_id: str, part: Path) -> bytes:
        data = bytearray(part.read_bytes() if part.exists() else b"")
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
                            if len(data) > MOST_BUNDLE_BYTES:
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

    def _statement_path(self, model: str) -> Path:
        return self.folder / f"{hashlib.sha256(f'{self.transport.url} {model}'.encode()).hexdigest()}.statement"


def offline_deadline(transport: Transport) -> float:
    """With a model in the cache, a device waits only this long for the server before it goes on without."""
    return min(transport.deadline(), time.monotonic() + 2)
