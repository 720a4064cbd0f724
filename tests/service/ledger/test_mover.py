"""Moving ended jobs from Redis to the ledger, with the faults that can fall between the two."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from unittest import mock

import msgspec
import pytest
from sqlalchemy import func, select

from cutlayer.service.hashes import owner_hash
from cutlayer.service.ledger import erasures, features, holdings, job_lists, job_rows, tables, usage
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.mover import Mover
from cutlayer.service.ledger.upkeep import Upkeep
from cutlayer.service.queue import ended
from cutlayer.service.queue.jobs import Done, Jobs, Refusal
from cutlayer.service.queue.search import START, JobFilter, Position, first_of, search_in_steps
from cutlayer.service.redis import keyspace
from cutlayer.service.webhooks.deliveries import delivery_of
from tests.support.queue import claim, new, run_to_end
from tests.support.service import until


def kept(ledger, *ids):
    with ledger.read() as connection:
        return job_rows.find(connection, ids, 0)


def used(ledger):
    with ledger.read() as connection:
        return usage.read(connection, date.min, date.max)


def count(ledger, table):
    with ledger.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def charges(service):
    return {field: value for field, value in service.redis.hgetall(keyspace.LOAD).items() if field != b"room"}


def test_a_job_leaves_redis_whole_and_only_after_its_commit(service, jobs, mover, ledger):
    before = run_to_end(jobs, [new("a"), new("b", subject='s"\0/é', reference="r\0", rows=3)], seconds_per_row=0.5)
    mover.move_batch()
    assert jobs.read(["a", "b"]) == kept(ledger, "a", "b") == before
    mover.move_batch()
    assert (jobs.read(["a", "b"]), kept(ledger, "a", "b")) == ([None, None], before)
    assert (charges(service), service.redis.keys(keyspace.REFUNDS + "*")) == ({}, [])
    (day,) = used(ledger)
    assert msgspec.structs.astuple(day)[1:] == ("k", "m", 2, 2, 4, 4, 30, 2.0)


def test_a_failed_commit_loses_nothing_and_counts_nothing(jobs, mover, ledger):
    run_to_end(jobs, [new("a")])
    seen = []
    with mock.patch.object(job_rows, "add", lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        mover.move_batch()
    assert (used(ledger), kept(ledger, "a"), jobs.read(["a"])[0].status) == ([], [None], "succeeded")
    with mock.patch.object(features, "ON_JOBS_ENDED", [lambda _, ended: seen.extend(job.id for job in ended)]):
        mover.move_all()
    assert (seen, used(ledger)[0].jobs) == (["a"], 1)


def test_a_feature_that_fails_on_a_batch_is_undone_and_holds_nothing_up(jobs, mover, ledger):
    def fail_halfway(connection, _):
        erasures.record(connection, "k", "s", 1)
        raise ValueError

    run_to_end(jobs, [new("a")])
    with mock.patch.object(features, "ON_JOBS_ENDED", [fail_halfway]):
        mover.move_all()
    assert (kept(ledger, "a")[0].id, count(ledger, tables.erasures)) == ("a", 0)


def test_movers_that_run_at_once_and_come_and_go_count_each_job_once(service, jobs, mover, ledger):
    run_to_end(jobs, [new(f"j{number}") for number in range(200)])
    with mock.patch.object(ended, "MOST_ENTRIES", 7), ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: Mover(service.redis, ledger).move_batch(), range(32)))
    assert (used(ledger)[0].jobs, count(ledger, tables.jobs), charges(service)) == (200, 200, {})


def test_a_job_that_moves_between_two_looks_is_not_made_again(jobs, mover, ledger):
    with ledger.read() as connection:
        (stale,) = job_rows.presence(connection, ["a"])
    run_to_end(jobs, [new("a")])
    mover.move_all()
    with ledger.read() as connection:
        fresh, other = job_rows.presence(connection, ["a", "b"])
    assert (stale.is_possible, fresh.is_possible, other.is_possible) == (False, True, False)
    late, unrelated = new("a"), new("b")
    late.ledger_batch, unrelated.ledger_batch = stale.last_batch, other.last_batch
    assert jobs.submit([late, unrelated]) == [Refusal.LOOK_AGAIN, unrelated.job]


@pytest.mark.parametrize("moves_before_erasure", [0, 1])
def test_an_erased_job_is_counted_but_not_kept_and_its_successor_is_left_alone(
    service, jobs, mover, ledger, moves_before_erasure
):
    (first,) = run_to_end(jobs, [new("a")])
    for _ in range(moves_before_erasure):
        mover.move_batch()
    jobs.erase("a")
    with ledger.write() as connection:
        erasures.erase_job(connection, first)
    jobs.submit([new("a")])
    mover.move_all()
    assert (kept(ledger, "a"), jobs.read(["a"])[0].status, used(ledger)[0].jobs) == ([None], "queued", 1)
    assert count(ledger, tables.holdings) == 0


def test_jobs_that_ended_before_the_first_mover_are_moved_once(service, jobs, ledger):
    run_to_end(jobs, [new(f"old{number}") for number in range(700)])
    assert not service.redis.exists(keyspace.ENDED)
    jobs.submit([new(f"new{number}") for number in range(100)])
    mover = Mover(service.redis, ledger)
    assert not mover.ended.adopt_some()
    # These are listed as they end, and the rest of the scan finds most of them again.
    run_to_end(jobs, [new("last")])
    mover.move_all()
    assert (used(ledger)[0].jobs, count(ledger, tables.jobs), charges(service)) == (801, 801, {})


def test_usage_counts_every_part_and_ending_and_outlasts_the_jobs(service, jobs, mover, ledger):
    brief = Jobs(service.redis, msgspec.structs.replace(service.settings, result_seconds=0.001))
    brief.submit([new("parts", rows=5), new("canceled", rows=2)])
    brief.cancel("canceled")
    while batch := claim(brief, 2):
        brief.complete(Done(batch.token, {"parts": b"[1]"}, seconds_per_row=0.25))
    until(lambda: jobs.read(["parts"]) == [None])
    mover.move_all()
    (day,) = used(ledger)
    assert (day.jobs, day.succeeded, day.rows, day.feature_bytes, day.head_seconds) == (2, 1, 5, 7, 1.25)


def test_expiry_gives_back_each_owners_share(service, jobs, mover, ledger):
    noise = b'["%s"]' % random.Random(0).randbytes(100_000).hex().encode()
    (large, _) = run_to_end(jobs, [new("a", subject="s"), new("b", key="other")], noise)
    mover.move_all()
    subject, key = owner_hash("k", "s"), owner_hash("k")
    with ledger.read() as connection:
        assert 200_000 < holdings.total_bytes(connection) < 240_000
        assert holdings.over_share(connection, 10_000_000) == {}
        assert holdings.over_share(connection, 1_000_000) == {subject: large.expires}
        assert holdings.over_share(connection, 30_000)[key] == large.expires
        assert list(holdings.over_share(connection, 0)) == [holdings.WHOLE_SERVICE]

    upkeep = Upkeep(service.redis, ledger, msgspec.structs.replace(service.settings, max_ledger_bytes=1_000_000))
    upkeep.tidy_and_report()
    answers = jobs.submit([new("c", subject="s"), new("d", subject="t")])
    assert (answers[0], answers[1].id) == (Refusal.SUBJECT_DISK_FULL, "d")
    upkeep.expire_some()
    assert count(ledger, tables.jobs) == 2
    with mock.patch.object(upkeep.ended, "now_and_has_moved", return_value=(large.expires + 60_000, True)):
        upkeep.expire_some()
    upkeep.tidy_and_report()
    assert (count(ledger, tables.jobs), count(ledger, tables.holdings)) == (0, 0)
    assert jobs.submit([new("c", subject="s")])[0].id == "c"


def test_pages_list_what_a_plain_filter_of_all_jobs_would(service, jobs, mover, ledger):
    chance = random.Random(0)

    def some(prefix):
        made = []
        for number in range(40):
            names = {"key": chance.choice("kl"), "subject": chance.choice([None, "s", "t\0"])}
            made.append(new(f"{prefix}{number}", reference=chance.choice([None, "r", "é"]), **names))
        jobs.submit(made)
        for submission in chance.sample(made, 10):
            jobs.cancel(submission.job.id)
        return made

    everything = run_to_end(jobs, some("moved"))
    mover.move_all()
    everything += run_to_end(jobs, some("in both"))
    mover.move_batch()
    unfinished = [submission.job.id for submission in some("unfinished")]
    claim(jobs, 5)
    everything += jobs.read(unfinished)

    filters = [JobFilter(reference="r"), JobFilter("k", model="other"), JobFilter("k", "s", "m", "canceled", "r")]
    filters += [JobFilter("k", status=status) for status in (None, "queued", "running", "succeeded", "canceled")]
    for wanted in [*filters, JobFilter("l", "t\0"), JobFilter("l", reference="é")]:
        asked = msgspec.to_builtins(wanted).items()
        expected = [job for job in everything if all(getattr(job, name) == value for name, value in asked)]
        listed, after = [], START
        while True:
            *_, in_redis = search_in_steps(service.redis, wanted, after, 7)
            with ledger.read() as connection:
                page = first_of(job_lists.newest(connection, wanted, after, 7, 0) + in_redis, after, 7)
            if not page:
                break
            listed, after = listed + page, Position.of(page[-1])
        assert [job.summary() for job in listed] == [job.summary() for job in sorted(expected, key=Position.of)[::-1]]


def test_a_webhooks_body_outlasts_its_job_and_goes_with_its_delivery(service, jobs, mover, ledger):
    (job,) = run_to_end(jobs, [new("a", webhook="https://example.com", receiver="k:r")])
    mover.move_all()
    upkeep = Upkeep(service.redis, ledger, service.settings)

    def kept_after(days):
        with mock.patch.object(upkeep.ended, "now_and_has_moved", return_value=(job.ended + days * 86_400_000, True)):
            upkeep.expire_some()
        return count(ledger, tables.jobs), count(ledger, tables.deliveries)

    assert (kept_after(0), kept_after(2)) == ((1, 1), (0, 1))
    mover.deliveries.erase(delivery_of(job))
    assert (kept_after(3), count(ledger, tables.holdings), charges(service)) == ((0, 0), 0, {})


def test_a_replaced_ledger_is_reported_and_takes_new_jobs(service, jobs, mover, tmp_path, caplog):
    run_to_end(jobs, [new("lost")])
    mover.move_all()
    empty = Ledger.in_file(tmp_path / "other" / "ledger.sqlite")
    Mover(service.redis, empty).move_all()
    assert caplog.text.count("The ledger is older than Redis") == 1
    keyed = new("a")
    with empty.read() as connection:
        keyed.ledger_batch = job_rows.presence(connection, ["a"])[0].last_batch
    assert jobs.submit([keyed]) == [keyed.job]
