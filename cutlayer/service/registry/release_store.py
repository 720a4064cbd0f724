"""The release store: immutable files, named by their SHA-256, in a folder or behind an fsspec URL."""

import contextlib
import hashlib
import io
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

from cutlayer.errors import CutlayerError, TrustError
from cutlayer.files import replacing
from cutlayer.formats.release import digest, file_digest, is_digest
from cutlayer.service import logs
from cutlayer.service.settings import Settings

# s3fs and botocore each retry, so left alone they wait for minutes on a store that says nothing.
LOOK_SECONDS = 10.0
# Workers often run under another account than the publisher. The folder's own permissions say who may read.
FILE_MODE = 0o644
CHUNK_BYTES = 1 << 20


class ReleaseStore:
    def __init__(self, settings: Settings) -> None:
        self.url = settings.store.rstrip("/") if "://" in settings.store else None
        # With a remote store, this folder is a cache.
        self.folder = settings.home_path / "releases"
        if settings.store and not self.url:
            self.folder = Path(settings.store).expanduser().resolve()
        self._seen: set[str] = set()

    def __str__(self) -> str:
        return self.url or str(self.folder)

    def put(self, data: bytes) -> str:
        """Store a small file, and return its name."""
        name = digest(data)
        self.add(name, io.BytesIO(data))
        return name

    def add(self, name: str, source: IO[bytes]) -> None:
        """Store a file of any size, without holding it in memory. `name` must be its SHA-256."""
        if not self.url:
            _copy_checked(name, source, self.local_path(name))
            return
        # Uploading a finished file means that an interruption never leaves half of one under its name.
        with tempfile.TemporaryDirectory() as folder:
            _copy_checked(name, source, checked := Path(folder) / "upload")
            self._remote("put_file", name, local=checked)

    def delete(self, name: str) -> None:
        path = self.local_path(name)
        if self.url:
            with contextlib.suppress(FileNotFoundError):
                self._remote("rm_file", name)
        path.unlink(missing_ok=True)
        self._seen.discard(name)

    def forget_if_gone(self, name: str) -> None:
        """Remove this host's copy of a file that a remote store no longer has."""
        path = self.local_path(name)
        if self.url and path.exists():
            try:
                self._remote("info", name, timeout=LOOK_SECONDS)
            except FileNotFoundError:
                path.unlink(missing_ok=True)
                self._seen.discard(name)
            except OSError:
                # `ops/checks.py` reports a store that fails, and calls this again.
                pass

    def has(self, name: str) -> bool:
        path = self.local_path(name)
        if self.url and name not in self._seen:
            with contextlib.suppress(FileNotFoundError):
                self._remote("info", name, timeout=LOOK_SECONDS)
                self._seen.add(name)
        if path.exists() and not os.access(path, os.R_OK):
            raise PermissionError(f"This account cannot read {path}. Run `chmod -R a+rX` on the release store.")
        return name in self._seen or path.exists()

    def lacks(self, what: str) -> str:
        return f"The release store {self} lacks {what}. Give every host the CUTLAYER_STORE that it was published to."

    def local_path(self, name: str) -> Path:
        """Where this file is on this host, or will be. Names come from records in Redis, so they are checked."""
        if not is_digest(name):
            raise TrustError(f"A record names the file {name[:80]!r}, which is no SHA-256. Publish its release again.")
        path = self.folder / name
        # Following a link would let whoever writes to the store have any file of this host sent to a phone.
        if path.is_symlink():
            raise TrustError(f"{path} is a symbolic link. Remove it, and publish its release again.")
        return path

    def path(self, name: str) -> Path:
        """A local file with this content, fetched first if need be."""
        path = self.local_path(name)
        if self.url and not path.exists():
            with replacing(path, FILE_MODE) as file:
                self._remote("get_file", name, local=Path(file.name))
                _check_content(name, file_digest(Path(file.name)))
        if not path.exists():
            raise FileNotFoundError(self.lacks(f"the file {name}"))
        return path

    def checked_path(self, name: str) -> Path:
        """As `path`, after reading the file through to check its content."""
        path = self.path(name)
        _check_content(name, file_digest(path))
        return path

    def read(self, name: str) -> bytes:
        data = self.path(name).read_bytes()
        _check_content(name, digest(data))
        return data

    def _remote(self, method: str, name: str, local: Path | None = None, timeout: float | None = None) -> Any:
        import fsspec

        try:
            filesystem, remote = fsspec.url_to_fs(f"{self.url}/{name}")
            paths = {"get_file": [remote, str(local)], "put_file": [str(local), remote]}.get(method, [remote])
            # Only the backends that use asyncio take a timeout.
            options = {"timeout": timeout} if filesystem.async_impl else {}
            return getattr(filesystem, method)(*paths, **options)
        except ImportError as error:
            raise CutlayerError(f"CUTLAYER_STORE needs a library: {error}. For S3, install cutlayer[s3].") from None
        except TimeoutError:
            raise OSError(f"The release store {self.url} does not answer.") from None
        except FileNotFoundError:
            raise FileNotFoundError(self.lacks(f"the file {name}")) from None
        except Exception as error:
            # Each fsspec backend raises its own client's errors.
            raise OSError(f"The release store {self.url} failed: {type(error).__name__}: {error}") from error


def _copy_checked(name: str, source: IO[bytes], path: Path) -> None:
    with replacing(path, FILE_MODE) as file:
        hashed = hashlib.sha256()
        while chunk := source.read(CHUNK_BYTES):
            hashed.update(chunk)
            file.write(chunk)
        _check_content(name, hashed.hexdigest())


def _check_content(name: str, found: str) -> None:
    if found != name:
        raise TrustError(f"The release file {name} has been changed. Publish its release again, from a whole copy.")


if __name__ == "__main__":
    settings = Settings.load()
    logs.configure("web", settings)
    try:
        ReleaseStore(settings).path(sys.argv[1])
    except (CutlayerError, OSError) as error:
        logging.error("%s", error)
        sys.exit(1)
