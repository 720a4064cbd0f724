"""What the SQLite file holds after deletions."""

import random
from unittest import mock

import pytest
from sqlalchemy import delete

from cutlayer.service import ledger_file
from cutlayer.service.ledger import erasures, tables, upkeep
from cutlayer.service.ledger.database import insert_many
from tests.support.queue import new, run_to_end

pytestmark = pytest.mark.parametrize("database_url", [""])


def test_no_trace_of_a_deleted_row_is_left_after_a_scrub(ledger):
    chance, jobs = random.Random(0), tables.jobs
    subjects = [chance.randrange(50) for _ in range(10_000)]
    rows = [(0, 0, 0, 0, subject, b"<%02d>" % subject * chance.randrange(5, 100)) for subject in subjects]
    with ledger.write() as connection:
        insert_many(connection, jobs, ("id_hash", "kind", "created", "expires", "subject_hash", "body"), rows)

    def has_trace(subject):
        ledger.close()
        return any(b"<%02d>" % subject * 3 in file.read_bytes() for file in ledger.file.parent.iterdir())

    # Each deletion moves other rows between pages, and sooner or later one of those leaves a copy behind.
    for subject in range(49):
        with ledger.write() as connection:
            connection.execute(delete(jobs).where(jobs.c.subject_hash == subject))
        if has_trace(subject):
            break
    assert has_trace(subject)
    ledger.ask_for_scrub()
    ledger_file.scrub_if_asked(ledger.file)
    assert (has_trace(subject), has_trace(49)) == (False, True)


def test_free_pages_go_back_to_a_disk_that_is_nearly_full(service, jobs, mover, ledger):
    run_to_end(jobs, [new("a", subject="s")], b'["%s"]' % random.Random(0).randbytes(2_000_000).hex().encode())
    mover.move_all()
    with ledger.write() as connection:
        erasures.erase_some(connection, "k", "s")
    sizes = []
    for tight_bytes in (0, 1 << 60):
        with mock.patch.object(upkeep, "TIGHT_DISK_BYTES", tight_bytes):
            upkeep.Upkeep(service.redis, ledger, service.settings).tidy_and_report()
        ledger.close()
        sizes.append(ledger.file.stat().st_size)
    assert sizes[0] > 2_000_000 > 500_000 > sizes[1]
