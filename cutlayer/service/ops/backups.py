"""A backup of one home: a snapshot of its Redis, a copy of its ledger, and the release files that they refer to."""

import contextlib
import io
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import IO

from cutlayer.errors import FormatError, InputError
from cutlayer.files import replacing
from cutlayer.service.ledger import copies
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.redis.connection import Client
from cutlayer.service.redis.embedded import EmbeddedRedis
from cutlayer.service.redis.home import MANIFEST, SNAPSHOT
from cutlayer.service.registry import deletion, trust
from cutlayer.service.registry.models import Models
from cutlayer.service.registry.release_store import ReleaseStore

# An empty member, whose name gives the format's version.
MARK_PREFIX = "cutlayer-backup-"
MARK = f"{MARK_PREFIX}2"
# The first format has no ledger.
READABLE_MARKS = {f"{MARK_PREFIX}1", MARK}
LEDGER = "ledger.sqlite"
RELEASES = "releases/"
# In Redis's folder, the next command removes what has this prefix, even if this one is killed.
TEMPORARY_PREFIX = "temp-restore-"


def write(client: Client, embedded: EmbeddedRedis, file: Path) -> None:
    if file.is_file() and file.stat().st_size and not _is_backup(file):
        raise InputError(f"{file} is not a backup, and would be replaced. Name another file.")
    store = ReleaseStore(embedded.settings)
    # Files that are hard links of each other are each stored whole.
    with replacing(file) as output, tarfile.open(fileobj=output, mode="w", dereference=True) as archive:
        archive.addfile(tarfile.TarInfo(MARK), io.BytesIO())
        with embedded.snapshot() as snapshot:
            archive.add(snapshot, SNAPSHOT)
        # After the snapshot, as jobs move from Redis to the ledger: one may be in both, but none is in neither.
        # The copy is made beside the backup, whose disk was chosen for that size.
        with (
            tempfile.TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as folder,
            contextlib.closing(Ledger.require(embedded.settings, "A backup")) as ledger,
        ):
            copies.write(ledger, Path(folder) / LEDGER)
            archive.add(Path(folder) / LEDGER, LEDGER)
        # Versions are only ever added, so these cover all that the snapshot refers to, unless it has been deleted.
        releases = {version.release for _, version in deletion.kept_versions(Models(client).all())}
        for name in sorted({name for release in releases for name in deletion.files_of(store, release)}):
            archive.add(store.checked_path(name), RELEASES + name)
        if (trusted := embedded.settings.home_path / trust.TRUSTED_FILE).exists():
            archive.add(trusted, trust.TRUSTED_FILE)


def _is_backup(file: Path) -> bool:
    # A tar file opens with its first member's name.
    with file.open("rb") as content:
        return content.read(len(MARK_PREFIX)) == MARK_PREFIX.encode()


def restore(embedded: EmbeddedRedis, file: Path) -> None:
    settings = embedded.settings
    if embedded.log_folder.exists():
        raise InputError(f"{settings.home_path} already holds a service's data. Restore into an empty CUTLAYER_HOME.")
    try:
        with tarfile.open(file) as archive:
            members = {member.name: archive.extractfile(member) for member in archive if member.isfile()}
            if READABLE_MARKS.isdisjoint(members) or not (snapshot := members.get(SNAPSHOT)):
                raise tarfile.ReadError("it lacks the mark of one, or is from a newer cutlayer")
            store = ReleaseStore(settings)
            for name, content in members.items():
                if content and name.startswith(RELEASES):
                    store.add(name.removeprefix(RELEASES), content)
                elif content and name == trust.TRUSTED_FILE:
                    trust.update_home(settings, content.read().decode(errors="replace").split())
            if ledger_copy := members.get(LEDGER):
                _restore_ledger(embedded, ledger_copy)
            _start_log(embedded.log_folder, snapshot)
    except tarfile.TarError as error:
        raise FormatError(f"{file} is not a whole cutlayer backup: {str(error).splitlines()[0]}.") from None


def _restore_ledger(embedded: EmbeddedRedis, content: IO[bytes]) -> None:
    with tempfile.TemporaryDirectory(dir=embedded.folder, prefix=TEMPORARY_PREFIX) as folder:
        with replacing(copy := Path(folder) / LEDGER) as output:
            shutil.copyfileobj(content, output)
        with contextlib.closing(Ledger.require(embedded.settings, "A restore")) as ledger:
            copies.restore(copy, ledger)


def _start_log(log_folder: Path, snapshot: IO[bytes]) -> None:
    """Redis starts from its log, not from a snapshot, so the snapshot becomes the base of a new log."""
    with tempfile.TemporaryDirectory(dir=log_folder.parent, prefix=TEMPORARY_PREFIX) as folder:
        draft = Path(folder) / log_folder.name
        base = "appendonly.aof.1.base.rdb"
        with replacing(draft / base) as output:
            shutil.copyfileobj(snapshot, output)
        with replacing(draft / MANIFEST) as output:
            output.write(f"file {base} seq 1 type b\n".encode())
        draft.rename(log_folder)
