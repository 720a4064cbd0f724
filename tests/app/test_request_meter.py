import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from cutlayer.app import request_meter
from cutlayer.service.ops import request_counts
from tests.support.releases import rows
from tests.support.service import HTTP, until

SUBMIT = "/v1/models/<name>/jobs"


def metric(text, name, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(s.value for s in samples if s.name == f"cutlayer_{name}" and labels.items() <= s.labels.items())


def test_requests_of_all_web_processes_are_counted_and_refusals_logged_without_what_was_sent(make_service):
    service = make_service(web_processes=2)
    service.start("web")
    key_id, wrong_key = service.key.split("_")[1], service.key[:-4] + "beef"

    def traffic(number):
        # A new connection each time, so that both processes get some.
        fresh = {"Connection": "close"}
        service.submit(service.version, rows(1), headers=fresh)
        service.submit(service.version, [[0.987654321]], headers=fresh)
        service.submit(service.version, rows(1), key=wrong_key, headers=fresh)
        service.call("GET", "/v1/models/m", headers=fresh)
        HTTP.request(f"ODD{number}", f"{service.url}/private-{number}", headers=fresh)

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(traffic, range(30)))
    service.submit(service.version, rows(1), wait=0.3)

    def whole():
        text = service.call("GET", "/metrics").data.decode()
        counted = metric(text, "requests_total", route=SUBMIT) + metric(text, "requests_total", route="unknown")
        return counted >= 121 and metric(text, "requests_total", route="/v1/models/<name>") == 30 and text

    text = until(whole)
    by_status = [metric(text, "requests_total", route=SUBMIT, status=status) for status in ("202", "401", "422")]
    assert by_status == [31, 30, 30]
    assert metric(text, "requests_total", method="other", route="unknown", status="404") == 30
    assert [metric(text, "refusals_total", type=kind) for kind in ("unauthorized", "invalid")] == [30, 30]
    assert metric(text, "request_seconds_count", route=SUBMIT, wait="false") == 90
    assert metric(text, "request_seconds_sum", route=SUBMIT, wait="true") >= 0.29
    assert metric(text, "request_seconds_bucket", route=SUBMIT, wait="true", le="0.25") == 0
    assert not any(word in text for word in (key_id, "private-", "ODD"))

    log = service.log.read_text()
    refused = [json.loads(line) for line in log.splitlines() if '"message":"refused"' in line]
    assert (SUBMIT, 422, "invalid", key_id) in {(e["route"], e["status"], e["type"], e["key"]) for e in refused}
    assert not any(word in log for word in (wrong_key[15:], "987654321", "private-", "ODD"))


def test_the_refusal_of_a_slow_request_names_its_key(make_service):
    service = make_service(body_seconds=2.5)
    service.start("web")
    headers = {"Authorization": f"Bearer {service.key}", "Content-Type": "application/json", "Content-Length": "9"}
    assert HTTP.request("POST", f"{service.url}/v1/tokens", body=b"{", headers=headers).status == 408
    (line,) = until(
        lambda: [line for line in service.log.read_text().splitlines() if '"refused"' in line and "408" in line]
    )
    assert json.loads(line)["key"] == service.key.split("_")[1]


def test_a_flood_of_refusals_writes_few_lines_that_count_them_all(caplog):
    refusals = request_meter.RefusalLog()
    with caplog.at_level(logging.INFO, request_meter.log.name):
        for number in range(10_000):
            refusals.add(request_meter.Refusal("GET", "/", 401, "unauthorized", str(number % 500)))
        refusals.end_window()
    assert len(caplog.records) == 2 * request_meter.MOST_KINDS_LOGGED + 1
    assert sum(record.fields["count"] for record in caplog.records) == 10_000


def test_counts_whose_reply_was_lost_are_added_once(make_service, monkeypatch):
    client, real_call = make_service().redis, request_counts.call

    def lose_the_reply(*arguments):
        real_call(*arguments)
        raise redis.TimeoutError

    counts = request_counts.RequestCounts(client)
    counts.count(("GET", "/a", 200, False), 0.02)
    with monkeypatch.context() as patch, pytest.raises(redis.TimeoutError):
        patch.setattr(request_counts, "call", lose_the_reply)
        counts.add_to_redis()
    counts.count(("GET", "/a", 200, False), 0.03)
    for _ in range(3):
        counts.add_to_redis()
    totals = request_counts.read(client)
    assert totals.by_status == {("GET", "/a", "200"): 2}
    assert totals.latencies["GET", "/a", "false"].seconds == pytest.approx(0.05)
