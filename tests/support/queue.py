"""Jobs that go straight into the queue, with no web process and no worker."""

import secrets

from cutlayer.service.queue.jobs import BatchLimits, Done, Submission
from cutlayer.service.queue.lanes import HeadName, lane_of
from cutlayer.service.queue.records import Job
from cutlayer.service.redis import keyspace

RELEASE = "0" * 64


def new(name, key="k", head="h", rows=1, features=None, pool="default", priority="normal", deadline=0, **fields):
    job = Job(1, name, "queued", key, "m", 1, head, "e", rows=rows, top_k=1, **fields)
    return Submission(job, features or b"x" * rows, lane_of(job, pool, RELEASE, priority), rows, deadline=deadline)


def claim(jobs, rows, token=None, pool="default", **heads):
    """Claim up to `rows` rows. A keyword gives one head its own rows, and the seconds that its batches take."""
    limits = {HeadName.of("m", 1, RELEASE, head).text: limit for head, limit in heads.items()}
    return jobs.claim(token or secrets.token_hex(4), [pool], BatchLimits({"": (rows, 0.01), **limits}, 1 << 30))


def ids(batch):
    return [job.id for job in batch.jobs]


def reset(service):
    """Empty the service's Redis, and return its queue."""
    service.redis.flushall()
    service.redis.sadd(keyspace.POOLS, "default")
    service.jobs.sweep()
    return service.jobs


def expire_lease(service, token):
    service.redis.zadd(keyspace.LEASES, {token: 0}, xx=True)
    service.jobs.sweep()


def step_clock_back(client, seconds):
    """Set back the clock that this Redis's scripts wait by, which is its host's clock plus this offset."""
    client.decrby(keyspace.CLOCK_OFFSET, round(seconds * 1000))
    return True


def run_to_end(jobs, submissions, results=b'[{"label":"a"}]', seconds_per_row=0.0):
    """Submit jobs, play the worker for all that wait, and return those jobs as they ended."""
    jobs.submit(submissions)
    while batch := claim(jobs, 1000):
        jobs.complete(Done(batch.token, dict.fromkeys(ids(batch), results), seconds_per_row=seconds_per_row))
    return jobs.read([submission.job.id for submission in submissions])
