"""Each refusal names its cause and an honest wait, and shows in `status` and the metrics."""

import random
import re
import time

from cutlayer.service.ops.status import ServiceStatus
from cutlayer.service.queue.jobs import Done
from tests.support.network import OutsideRedis
from tests.support.queue import claim, ids
from tests.support.releases import rows
from tests.support.service import HTTP, free_port, until

NOISE = b'["%s"]' % random.Random(0).randbytes(50_000).hex().encode()


def fill_until_refused(service, key):
    """Every job ends at once with a large result, so that none is unfinished when the refusal comes."""

    def refusal():
        answer = service.submit(service.version, rows(1), key=key)
        while batch := claim(service.jobs, 10):
            service.jobs.complete(Done(batch.token, dict.fromkeys(ids(batch), NOISE)))
        return answer if answer.status != 202 else None

    return until(refusal, every=0.1)


def assert_shown(service, cause):
    counted = rf'cutlayer_limit_refusals_total{{cause="{cause}"}} [1-9]'
    until(lambda: re.search(counted, service.call("GET", "/metrics").data.decode()))
    status = ServiceStatus.read(service.redis, service.settings)
    assert cause in [refusal.cause for refusal in status.refusals]
    return status


def test_a_full_share_of_the_ledger_refuses_a_subject_and_then_its_key_until_jobs_expire(make_service):
    service = make_service(max_ledger_bytes=2_000_000)
    service.start("web")
    answer = fill_until_refused(service, service.token(subject="s"))
    assert (answer.status, "subject has filled its share of disk space" in answer.json()["detail"]) == (429, True)
    assert 86_000 < int(answer.headers["Retry-After"]) <= 86_400
    assert not any("refused" in problem for problem in assert_shown(service, "subject-ledger").problems)

    answer = fill_until_refused(service, service.key)
    assert "disk space with ended jobs" in answer.json()["detail"]
    assert 86_000 < int(answer.headers["Retry-After"]) <= 86_400
    until(lambda: "raise CUTLAYER_MAX_LEDGER_BYTES" in service.cli("status"))


def test_without_a_ledger_kept_results_are_named_and_not_unfinished_jobs(make_service, tmp_path):
    with OutsideRedis(tmp_path / "redis") as outside:
        service = make_service(outside.url, max_memory_bytes=10_000_000)
        service.start("web")
        answer = fill_until_refused(service, service.token(subject="s"))
        assert "memory with ended jobs, which are kept until they expire" in answer.json()["detail"]
        assert 86_000 < int(answer.headers["Retry-After"]) < 88_000
        assert_shown(service, "subject-ended-jobs")
        service.stop()


def test_a_rate_holds_across_web_processes(make_service):
    service, port = make_service(subject_rate=1), free_port()
    service.start("web")
    service.start("web", "--port", port, wait=False)
    urls = [service.url, f"http://127.0.0.1:{port}"]
    until(lambda: service.ready(urls[1]))
    headers = {"Authorization": f"Bearer {service.token(subject='s')}"}

    started, answers = time.monotonic(), []
    while time.monotonic() - started < 6:
        answers += [HTTP.request("GET", f"{url}/v1/models", headers=headers) for url in urls]
        time.sleep(0.05)
    # Each process may let a burst of two seconds through before it hears of the other. Alone, each would allow 8 or 9.
    assert 4 <= sum(answer.status == 200 for answer in answers) <= time.monotonic() - started + 6
    assert max(int(answer.headers.get("Retry-After", 0)) for answer in answers) > 1
    assert_shown(service, "subject-rate")
