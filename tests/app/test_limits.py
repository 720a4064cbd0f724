import contextlib
import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor

from cutlayer.app.runtime.limits import SUBJECT_DOWNLOADS
from tests.support.network import OutsideRedis
from tests.support.releases import rows
from tests.support.service import until

BINARY = {"Content-Type": "application/octet-stream"}


def half_sent(service, sent=24, length=48, key=None):
    connection = socket.create_connection(("127.0.0.1", service.port), timeout=30)
    size = f"Content-Length: {length}" if length else "Transfer-Encoding: chunked"
    connection.sendall(
        f"POST /v1/models/m/jobs?extractor={service.version.extractor} HTTP/1.1\r\nHost: x\r\n{size}\r\n"
        f"Authorization: Bearer {key or service.key}\r\nContent-Type: application/octet-stream\r\n"
        "Idempotency-Key: cut\r\n\r\n".encode()
        + (bytes(sent) if length else f"{sent:x}\r\n".encode() + bytes(sent) + b"\r\n")
    )
    return connection


def test_limits_on_size_time_waiting_jobs_parking_and_rate(make_service):
    service = make_service(
        max_body_bytes=2400, body_seconds=1, key_jobs=8, subject_jobs=2, subject_rate=5, max_parked=4
    )
    service.start("web")
    path = f"/v1/models/m/jobs?extractor={service.version.extractor}"
    assert service.call("POST", path, headers=BINARY, body=bytes(2424)).status == 413
    assert service.call("POST", path, headers=BINARY, body=iter([bytes(1212)] * 2), chunked=True).status == 413
    with half_sent(service, length=10**9) as connection:
        assert b" 413 " in connection.recv(100)
    with half_sent(service) as connection:
        assert b" 408 " in connection.recv(100)
    body = json.dumps({"extractor": service.version.extractor, "features": rows(1)}).encode().ljust(2400)
    headers = {"Content-Type": "application/json"}
    job = service.call("POST", "/v1/models/m/jobs", headers=headers, body=iter([body]), chunked=True).json()

    token = service.token(subject="a")
    assert [service.submit(service.version, rows(1), key=token).status for _ in range(3)] == [202, 202, 429]
    assert service.submit(service.version, rows(1), key=service.token(subject="a")).status == 429
    answers = [service.submit(service.version, rows(1)) for _ in range(6)]
    assert [answer.status for answer in answers] == [202] * 5 + [429]
    assert answers[-1].headers["Retry-After"]
    assert service.submit(service.version, rows(1), key=service.new_key()[0]).status == 202

    token = service.token(subject="b")
    until(lambda: service.call("GET", "/v1/models/m", token).status == 429, every=0)
    assert service.call("GET", "/v1/models/m", service.token(subject="c")).status == 200

    # A key may park half of the four. The rest are answered at once, with the job as it stands.
    with ThreadPoolExecutor(5) as callers:
        waits = [callers.submit(service.call, "GET", f"/v1/jobs/{job['id']}", wait=25) for _ in range(5)]
        until(lambda: sum(wait.done() for wait in waits) == 3)
        service.call("DELETE", f"/v1/jobs/{job['id']}")
        assert sorted(wait.result().json()["status"] for wait in waits) == ["canceled"] * 2 + ["queued"] * 3


def test_a_body_cut_between_rows_is_not_a_shorter_job(live):
    before = set(live.redis.keys("cl:job:*"))
    for length in (48, None):
        with half_sent(live, length=length) as connection:
            connection.shutdown(socket.SHUT_WR)
            assert b" 202 " not in connection.recv(100)
    job = live.submit(live.version, rows(1), wait=20).json()
    assert set(live.redis.keys("cl:job:*")) - before <= {f"cl:job:{job['id']}".encode()}


def test_slow_and_idle_connections_block_nobody(live):
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(half_sent(live))
            stack.enter_context(socket.create_connection(("127.0.0.1", live.port)))
        assert live.submit(live.version, rows(1), wait=20).json()["status"] == "succeeded"


def test_a_full_redis_refuses_new_jobs_and_drains_without_a_wake_up_task(make_service, tmp_path):
    with OutsideRedis(tmp_path / "redis", "maxmemory 12mb") as outside:
        service = make_service(outside.url)
        service.start("web")
        accepted = []
        while (answer := service.submit(service.version, rows(500))).status == 202:
            accepted.append(answer.json()["id"])
        assert answer.status == 429
        assert service.submit(service.version, rows(1), key=service.new_key()[0]).status == 202

        outside.client.delete("cutlayer.default")
        outside.client.config_set("maxmemory", "1")
        assert service.submit(service.version, rows(1)).json()["type"] == "urn:cutlayer:full"
        service.start("worker", wait=False)
        until(lambda: service.jobs.depths()["default"].unfinished == 0)
        assert {service.call("GET", f"/v1/jobs/{job}").json()["status"] for job in accepted} == {"succeeded"}

        outside.client.config_set("maxmemory", outside.client.info("memory")["used_memory"] + 200_000)
        until(lambda: service.submit(service.version, rows(1)).json().get("type") == "urn:cutlayer:full")
        service.stop()


def test_one_phones_stalled_uploads_leave_room_for_the_keys_other_phones(make_service):
    service = make_service(max_body_bytes=1 << 20, max_rows=50_000)
    service.start("web")
    with contextlib.ExitStack() as stack:
        token = service.token(subject="stalling")
        stalled = [stack.enter_context(half_sent(service, 0, 1 << 20, token)) for _ in range(24)]
        for connection in stalled:
            # Most are refused before all has been sent.
            with contextlib.suppress(ConnectionError):
                connection.sendall(bytes(1_000_000))
        until(lambda: len(select.select(stalled, [], [], 0)[0]) >= 16)
        path = f"/v1/models/m/jobs?extractor={service.version.extractor}&top_k=1"
        assert service.call("POST", path, service.token(subject="other"), BINARY, body=bytes(24 * 40_000)).status == 202


def test_unread_downloads_are_limited_for_each_phone_and_then_cut_off(make_service):
    service = make_service(body_seconds=3)
    # Larger than a socket's buffers, so that a download which is not read cannot finish.
    with (service.settings.home_path / "releases" / service.version.extractor).open("ab") as bundle:
        bundle.truncate(64 << 20)
    service.start("web")
    path, token = f"/v1/bundles/{service.version.extractor}", service.token(subject="a")
    first_byte = {"Range": "bytes=0-0"}
    etag = {"If-None-Match": f'"{service.version.extractor}"'}
    for _ in range(SUBJECT_DOWNLOADS + 1):
        assert service.call("GET", path, token, first_byte).status == 206
        assert service.call("GET", path, token, etag).status == 304
        assert service.call("HEAD", path, token).status == 200

    unread = [service.call("GET", path, token, preload_content=False) for _ in range(SUBJECT_DOWNLOADS + 1)]
    assert [answer.status for answer in unread] == [200] * SUBJECT_DOWNLOADS + [429]
    assert service.call("GET", path, service.token(subject="b"), first_byte).status == 206
    until(lambda: service.call("GET", path, token, first_byte).status == 206)
    for answer in unread:
        answer.close()
    assert "Traceback" not in service.log.read_text()
