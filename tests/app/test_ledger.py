"""Jobs through HTTP once they have moved to the ledger: reads, repeats, webhooks, erasure, and outages."""

import signal
import tarfile
from urllib.parse import quote

import pytest
from sqlalchemy import func, select

from cutlayer.errors import ServiceError
from cutlayer.service.ledger import tables
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.queue.jobs import Done
from cutlayer.service.redis import keyspace
from tests.support.network import OutsideRedis, Receiver
from tests.support.postgresql import PostgreSQL
from tests.support.queue import claim, ids
from tests.support.releases import rows
from tests.support.service import Service, until


def work(service, runner_up="b"):
    """Play the worker, which takes seconds to start."""
    results = b'[{"label":"a","score":1,"top":[{"label":"%s","score":0}]}]' % runner_up.encode()
    while batch := claim(service.jobs, 1000):
        service.jobs.complete(Done(batch.token, dict.fromkeys(ids(batch), results)))


def submit(service, once=None, **fields):
    return service.submit(service.version, rows(1), headers=once and {"Idempotency-Key": once}, **fields)


def moved(service, job):
    work(service)
    until(lambda: not service.redis.exists(keyspace.JOB + job["id"]))
    return service.call("GET", f"/v1/jobs/{job['id']}").json()


def test_a_moved_job_is_read_repeated_listed_delivered_and_erased_as_before(make_service, database_url):
    service = make_service(database_url=database_url, webhook_retries="0.1")
    service.start("web")
    statuses = [500, 500, 204]
    with Receiver(lambda _: statuses.pop(0)) as receiver:
        options = {"webhook_url": receiver.url, "reference": "r"}
        job = moved(service, submit(service, "once", **options).json())
        path = f"/v1/jobs/{job['id']}"
        assert (job["status"], job["results"][0]["label"]) == ("succeeded", "a")
        assert service.call("GET", path, wait=20).json() == submit(service, "once", **options).json() == job
        assert service.call("DELETE", path + "?erase=false").json() == job
        assert submit(service, "once").json()["type"] == "urn:cutlayer:idempotency-conflict"
        assert service.call("GET", path, service.new_key()[0]).status == 404

        delivery_id = service.call("GET", path + "/delivery").json()["id"]
        until(lambda: not service.redis.hexists(keyspace.DELIVERY + delivery_id, "job"))
        service.start("webhooks")
        until(lambda: service.call("GET", "/v1/deliveries").json()["deliveries"])
        assert service.call("POST", f"/v1/deliveries/{delivery_id}/replay").status == 202
        until(lambda: not service.redis.exists(keyspace.DELIVERY + delivery_id))
        assert [received.job for received in receiver.received] == [job] * 3
    delivery = service.call("GET", path + "/delivery").json()
    assert (delivery["status"], [each["status"] for each in delivery["attempts"]]) == ("delivered", [500, 500, 204])
    assert service.call("POST", f"/v1/deliveries/{delivery_id}/replay").status == 409
    assert service.redis.hkeys(keyspace.LOAD) == [b"room"]

    token = service.token(subject="s")
    theirs = [submit(service, key=token).json()["id"] for _ in range(3)]
    client = service.client()
    assert {each.id for each in client.jobs(page_size=2)} == {job["id"], *theirs}
    assert [each.id for each in client.jobs(model="m", status="succeeded", reference="r")] == [job["id"]]
    assert {each.id for each in service.client(key=token).jobs()} == set(theirs)
    assert service.call("GET", "/v1/jobs?subject=other", token).status == 403
    assert service.call("GET", "/v1/jobs?cursor=9").status == 422

    assert service.call("DELETE", path).status == 204
    assert [service.call("GET", each).status for each in (path, f"/v1/deliveries/{delivery_id}")] == [404, 404]
    assert submit(service, "once").json()["status"] == "queued"
    assert "Traceback" not in service.log.read_text()


def test_an_expired_job_is_gone_and_frees_its_idempotency_key(make_service):
    service = make_service(result_seconds=3)
    service.start("web")
    job = submit(service, "once").json()
    service.call("DELETE", f"/v1/jobs/{job['id']}")
    until(lambda: service.call("GET", f"/v1/jobs/{job['id']}").status == 404)
    assert service.call("GET", "/v1/jobs").json() == {"jobs": [], "next_cursor": None}
    assert submit(service, "once").json()["status"] == "queued"


def test_without_the_database_jobs_stay_in_redis_and_what_it_cannot_settle_gets_503(make_service):
    with PostgreSQL() as server:
        service = make_service(database_url=server.url())
        service.start("web")
        early = moved(service, submit(service, "early").json())
        late = submit(service, "late").json()
        server.kill()
        work(service)
        assert submit(service, "late").json()["status"] == "succeeded"
        assert submit(service).status == 202
        unsettled = [submit(service, "early"), submit(service, "new"), service.call("GET", f"/v1/jobs/{early['id']}")]
        assert [answer.json()["type"] for answer in unsettled] == ["urn:cutlayer:unavailable"] * 3
        until(lambda: "cutlayer_ledger_up 0" in service.call("GET", "/metrics").data.decode())
        assert "ended jobs stay in Redis" in service.cli("status")

        server.start()
        assert (moved(service, late)["status"], submit(service, "early").json()) == ("succeeded", early)
        server.signal_all(signal.SIGSTOP)
        try:
            assert service.call("GET", f"/v1/jobs/{early['id']}").status == 503
            assert submit(service).status == 202
        finally:
            server.signal_all(signal.SIGCONT)
        assert submit(service, "new").status == 202
        service.stop()
    assert "Traceback" not in service.log.read_text()


SUBJECT = "/Zoë Erased-Person\n/..%"
TRACES = [b"Erased-Person", b"erased-reference", b"erased-label"]


def erase_and_check(service, receiver):
    """Gives a subject a job in each state, erases it, and checks that only a neighbour's is left."""
    grant = {"subject": SUBJECT, "reference": "erased-reference", "webhook_url": receiver.url}
    token, neighbour = service.token(**grant), service.token(subject="stays")
    kept = submit(service, key=neighbour).json()["id"]
    work(service)
    gone = [submit(service, "once", key=token).json()["id"]]
    work(service, "erased-label")
    if service.settings.has_ledger:
        until(lambda: not service.redis.exists(keyspace.ENDED))
    gone.append(submit(service, key=token).json()["id"])
    running = claim(service.jobs, 1)
    gone.append(submit(service, key=token).json()["id"])

    assert service.call("DELETE", "/v1/subjects/" + quote(SUBJECT, safe=""), token).status == 403
    service.client().erase_subject(SUBJECT)
    service.jobs.complete(Done(running.token, {gone[1]: b'[{"label":"erased-label"}]'}))

    assert [service.call("GET", f"/v1/jobs/{job_id}").status for job_id in gone] == [404] * 3
    assert service.call("GET", f"/v1/jobs/{kept}", neighbour).status == 200
    assert service.call("GET", "/v1/deliveries?status=pending").json() == {"deliveries": []}
    assert service.call("GET", "/v1/models", token).status == 401
    assert service.call("GET", "/v1/models", service.token(subject=SUBJECT)).status == 200
    assert service.jobs.depths()["default"].unfinished == 0
    service.redis.config_set("rdbcompression", "no")
    for name in service.redis.scan_iter():
        assert not any(trace in name + (service.redis.dump(name) or b"") for trace in TRACES), name


def test_an_erased_subject_is_in_no_read_no_backup_and_no_file(tmp_path, float_release, database_url, receiver):
    with Service(tmp_path, database_url=database_url) as service:
        service.version = service.publish(float_release, "m")
        service.start("web")
        erase_and_check(service, receiver)
        assert [job.subject for job in service.client().jobs()] == ["stays"]
        with Ledger.open(service.settings).read() as connection:
            assert connection.scalar(select(func.count()).select_from(tables.deliveries)) == 0
            bodies = connection.scalars(select(tables.jobs.c.body)).all()
        assert len(bodies) == 1
        service.cli("backup", tmp_path / "backup.tar")
    with tarfile.open(tmp_path / "backup.tar") as archive:
        assert "ledger.sqlite" in archive.getnames()
    for file in [tmp_path / "backup.tar", *service.settings.home_path.rglob("*")]:
        assert not (file.is_file() and any(trace in file.read_bytes() for trace in TRACES)), file


def test_without_a_ledger_a_subject_is_still_erased_and_the_rest_says_what_it_needs(make_service, tmp_path, receiver):
    with OutsideRedis(tmp_path / "redis") as outside:
        service = make_service(outside.url)
        service.start("web")
        erase_and_check(service, receiver)
        with pytest.raises(ServiceError, match=r"Listing jobs needs the ledger.*DATABASE_URL"):
            list(service.client().jobs())
        assert "Usage needs the ledger" in service.cli("usage", check=False)
        assert not service.redis.exists(keyspace.ENDED)
        service.stop()
