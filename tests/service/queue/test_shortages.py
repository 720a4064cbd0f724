"""The cause that is given for a refusal follows what really fills the share."""

import msgspec
import pytest

from cutlayer.service.queue.ended import EndedJobs
from cutlayer.service.queue.jobs import Jobs, Refusal
from cutlayer.service.queue.shortages import explain
from cutlayer.service.redis import keyspace
from tests.support.queue import new, reset, run_to_end
from tests.support.service import until

LARGE = b'["%s"]' % (b"x" * 4_000_000)


def fill_with(what, service, jobs):
    if what == "unmoved-jobs":
        EndedJobs(service.redis).adopt_some()
    if what == "unfinished-bytes":
        large = new("a", features=LARGE, subject="s")
        large.cost = len(LARGE)
        jobs.submit([large])
    elif what == "webhooks":
        brief = Jobs(service.redis, msgspec.structs.replace(service.settings, result_seconds=0.001))
        run_to_end(brief, [new("a", subject="s", webhook="https://example.com", receiver="k:r")], LARGE)
        until(lambda: jobs.sweep() or not service.redis.exists(keyspace.REFUND_TIMES))
    else:
        run_to_end(jobs, [new("a", subject="s")], LARGE)


@pytest.mark.parametrize("what", ["unfinished-bytes", "ended-jobs", "unmoved-jobs", "webhooks"])
def test_a_full_memory_is_put_down_to_what_fills_it(service, what):
    jobs = reset(service)
    service.redis.hset(keyspace.API_KEYS, "k", "")
    fill_with(what, service, jobs)
    for refusal, scope in [
        (Refusal.SUBJECT_FULL, "subject"),
        (Refusal.KEY_FULL, "key"),
        (Refusal.REDIS_FULL, "service"),
    ]:
        cause, retry_seconds = explain(service.redis, service.settings, refusal, "k", "s")
        assert (str(cause), retry_seconds > 86_000) == (f"{scope}-{what}", what == "ended-jobs")


def test_too_many_unfinished_jobs_are_named_whatever_else_is_kept(service):
    jobs = reset(service)
    fill_with("ended-jobs", service, jobs)
    jobs.submit([new("b")])
    cause, retry_seconds = explain(
        service.redis, msgspec.structs.replace(service.settings, key_jobs=1), Refusal.KEY_FULL, "k", None
    )
    assert (str(cause), retry_seconds) == ("key-unfinished-jobs", 1)
