"""The fault run's jobs: callers that submit them through every fault, and the check of each one's ending."""

import contextlib
import itertools
import json
import re
import socket
import threading
from collections import Counter

import numpy as np
import redis

from cutlayer.service.ledger import job_rows
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.errors import LedgerUnavailable
from tests.support import releases
from tests.support.service import until

CALLERS = 32
# Jobs take their rows from this many samples in turn, so that each right answer is worked out only once.
SAMPLES = 997
HEAVY_EVERY = 1000
CHECKED_AT_ONCE = 1000
# After this many jobs an earlier one is submitted again, from so far back that some are just being moved.
REPEAT_EVERY = 5
REPEAT_BACK = 997


class Connection:
    """Just enough HTTP, because a library would take more CPU than the service does."""

    def __init__(self, port):
        self.port, self.socket = port, None

    def exchange(self, request):
        """The answer's status and body, or (None, None) if the connection failed."""
        try:
            self.socket = self.socket or socket.create_connection(("127.0.0.1", self.port), timeout=40)
            self.socket.sendall(request)
            data = self._receive()
            while b"\r\n\r\n" not in data:
                data += self._receive()
            head, _, body = data.partition(b"\r\n\r\n")
            while len(body) < int(re.search(rb"content-length: (\d+)", head)[1]):
                body += self._receive()
        except OSError:
            self.close()
            return None, None
        return int(head[9:12]), body

    def _receive(self):
        if not (data := self.socket.recv(1 << 16)):
            raise ConnectionResetError
        return data

    def close(self):
        if self.socket:
            self.socket.close()
        self.socket = None


class Traffic:
    """Job number N is known from N alone. A quarter come from a server key with a webhook, the rest from phones."""

    def __init__(self, service, release, receiver, total, seed):
        self.service, self.receiver, self.total = service, receiver, total
        self.ledger = Ledger.open(service.settings)
        self.credentials = [service.key, *(service.token(subject=name, ttl=86_400) for name in "abc")]
        self.heads = {name: releases.Direct(release, index) for index, name in enumerate(service.version.heads)}
        self.samples = [np.array(releases.rows(1 + n % 3, (seed, n)), "<f4") for n in range(SAMPLES)]
        self.numbers = itertools.count()
        # How far the callers may run ahead, so that the jobs last until the final fault.
        self.allowed, self.moved, self.stopped = 0, threading.Condition(), False
        # Each accepted job's number by its id, until it has been checked.
        self.unchecked, self.checked = {}, 0
        self.right_results = set()
        self.webhook_bodies, self.webhook_results, self.repeated_webhooks = {}, {}, 0
        self.refusals = Counter()

    @property
    def accepted(self):
        return self.checked + len(self.unchecked)

    def allow(self, count):
        with self.moved:
            self.allowed = max(self.allowed, count)
            self.moved.notify_all()

    def stop(self):
        self.stopped = True
        self.allow(self.total)

    def call(self):
        """Submit jobs one after another, each until it is accepted."""
        with contextlib.closing(Connection(self.service.port)) as connection:
            while (number := next(self.numbers)) < self.total and not self.stopped:
                with self.moved:
                    self.moved.wait_for(lambda: number < self.allowed)
                until(lambda: self.stopped or self._try_to_submit(connection, number), 120, 0.1)
                if number % REPEAT_EVERY == 0:
                    connection.exchange(self._request(max(number - number * 7 % REPEAT_BACK, 0)))

    def _try_to_submit(self, connection, number):
        status, body = connection.exchange(self._request(number))
        if status in {200, 202}:
            self.unchecked[json.loads(body)["id"]] = number
            return True
        assert status in {None, 429, 503}, body
        self.refusals["disk" if body and b"disk" in body else status] += 1
        return False

    def _head(self, number):
        return "heavy" if number % HEAVY_EVERY == HEAVY_EVERY // 2 + 1 else "default"

    def _has_webhook(self, number):
        return number % len(self.credentials) == 0

    def _request(self, number):
        query = f"extractor={self.service.version.extractor}&top_k=2&head={self._head(number)}"
        if self._has_webhook(number):
            query += f"&webhook_url={self.receiver.url}"
        if number % 7 == 0:
            query += "&priority=bulk"
        body = self.samples[number % SAMPLES].tobytes()
        lines = [
            f"POST /v1/models/m/jobs?{query} HTTP/1.1",
            "Host: chaos",
            f"Authorization: Bearer {self.credentials[number % len(self.credentials)]}",
            f"Idempotency-Key: {number}",
            "Content-Type: application/octet-stream",
            f"Content-Length: {len(body)}",
        ]
        if number % 25 == 0:
            lines.append("Prefer: wait=0.05")
        return "\r\n".join([*lines, "", ""]).encode() + body

    def check_ended(self):
        """Check the jobs that have ended. Returns the states of the others, as far as they could be read."""
        self._note_webhooks()
        ids, waiting = list(self.unchecked), Counter()
        with contextlib.suppress(redis.RedisError, LedgerUnavailable):
            for start in range(0, len(ids), CHECKED_AT_ONCE):
                some, passed = ids[start : start + CHECKED_AT_ONCE], []
                for job_id, job in zip(some, self._read(some), strict=True):
                    if state := self._check(job_id, job):
                        waiting[state] += 1
                    else:
                        passed.append(job_id)
                self.checked += len(passed)
                for job_id in passed:
                    del self.unchecked[job_id]
                    self.webhook_results.pop(job_id, None)
        return waiting

    def _read(self, ids):
        in_redis = self.service.jobs.read(ids)
        with self.ledger.read() as connection:
            return [job or moved for job, moved in zip(in_redis, job_rows.find(connection, ids, 0), strict=True)]

    def _note_webhooks(self):
        arrived = self.receiver.received[:]
        del self.receiver.received[: len(arrived)]
        for request in arrived:
            job = request.job
            if job["id"] in self.webhook_bodies:
                assert self.webhook_bodies[job["id"]] == hash(request.body), "a job has two endings"
                self.repeated_webhooks += 1
            else:
                self.webhook_bodies[job["id"]] = hash(request.body)
                self.webhook_results[job["id"]] = job["results"]

    def _check(self, job_id, job):
        """Returns what the job still waits for, or None once all is right."""
        assert job, "an accepted job was lost"
        if not job.ended:
            return job.status
        assert job.status == "succeeded", f"an innocent job ended as {job.status}: {job.error}"
        number, results = self.unchecked[job_id], bytes(job.results)
        head, sample = self._head(number), number % SAMPLES
        if (head, sample, results) not in self.right_results:
            self.heads[head].check(self.samples[sample], json.loads(results))
            self.right_results.add((head, sample, results))
        if self._has_webhook(number):
            if job_id not in self.webhook_results:
                return "no webhook"
            assert self.webhook_results[job_id] == json.loads(results), "a job has two results"
        return None
