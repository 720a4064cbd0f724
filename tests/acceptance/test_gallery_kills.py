"""Live galleries while their processes and their database are killed."""

import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import urllib3

from cutlayer.service.ledger.galleries.revisions import SMALL
from tests.support.live_galleries import gallery_release, strangers, thing, views
from tests.support.service import until

PHONES = 3


class Phone:
    """Enrols things, and removes most again in one way or another. It repeats each request until it is answered."""

    def __init__(self, service, version, number):
        self.service, self.version = service, version
        self.things = itertools.count(1000 * (number + 1))
        # Each thing's gallery and subject, and the ids of the entries that it should have now.
        self.places, self.ids = {}, {}

    def acknowledged(self, method, path, **options):
        def attempt():
            try:
                answer = self.service.call(method, path, **options)
            except urllib3.exceptions.HTTPError:
                return None
            assert answer.status in {200, 201, 202, 204, 503}, answer.data
            return None if answer.status == 503 else [answer]

        return until(attempt)[0]

    def enroll(self, number):
        gallery, subject = self.places[number]
        body = {"extractor": self.version.extractor, "features": views(number).tolist(), "label": str(number)}
        path, headers = f"/v1/models/things/galleries/{gallery}/entries", {"Idempotency-Key": str(number)}
        return self.acknowledged("POST", path, headers=headers, json={**body, "subject": subject}).json()["ids"]

    def run(self, stop):
        for number in self.things:
            if stop.is_set():
                return
            subject = f"user-{number}" if number % 2 else None
            self.places[number] = ("own" if subject else "all", subject)
            self.ids[number] = self.enroll(number)
            if number % 3:
                forget = f"/v1/models/things/galleries/all/entries?label={number}"
                self.acknowledged("DELETE", f"/v1/subjects/{subject}" if subject else forget)
                # A retry that was held up on its way arrives after the removal.
                assert self.enroll(number) == self.ids[number]
                self.ids[number] = []


@pytest.fixture
def service(make_service, database_url, tmp_path):
    service = make_service(database_url=database_url, lease_seconds=1)
    service.things = service.publish(gallery_release(tmp_path / "things", false_accepts=1e-7), "things")
    return service


def test_no_acknowledged_entry_is_lost_and_no_removed_one_returns(service, database_url, request):
    web, _ = service.start("web"), service.start("worker")
    backend = service.client(timeout=60).model("things")
    # Enough to be a large gallery, which the worker holds and must keep in step.
    backend.enroll(strangers(SMALL + 1), label="filler", gallery="all")
    assert backend.predict(thing(1), gallery="all").label is None
    phones, stop = [Phone(service, service.things, number) for number in range(PHONES)], threading.Event()

    def enrol_more():
        wanted = sum(len(phone.ids) for phone in phones) + 4 * PHONES
        until(lambda: any(run.done() for run in runs) or sum(len(phone.ids) for phone in phones) >= wanted)

    with ThreadPoolExecutor(PHONES) as threads:
        runs = [threads.submit(phone.run, stop) for phone in phones]
        try:
            enrol_more()
            service.kill(web)
            web.wait()
            service.start("web")
            enrol_more()
            if database_url:
                postgresql = request.getfixturevalue("postgresql")
                postgresql.signal_all(signal.SIGSTOP)
                # A search waits for the database, and a head's job does not wait for the search.
                waiting = service.submit(service.things, [thing(1).tolist()], "things", gallery="all").json()
                assert service.ended(service.submit(service.version, [[0] * 6]).json()["id"])["status"] == "succeeded"
                postgresql.kill()
                postgresql.start()
                assert service.ended(waiting["id"])["status"] == "succeeded"
                enrol_more()
        finally:
            stop.set()
    for run in runs:
        run.result()

    for phone in phones:
        for number, (gallery, subject) in phone.places.items():
            held = backend.entries(gallery=gallery, subject=subject, label=str(number))
            assert [entry.id for entry in held] == phone.ids[number]
            found = service.submit(
                service.things, np.array([thing(number)]).tolist(), "things", wait=20, gallery=gallery, subject=subject
            )
            assert found.json()["results"][0]["label"] == (str(number) if held else None)
