import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.releases import LABELS, Direct, rows
from tests.support.service import HTTP, until

BINARY = {"Content-Type": "application/octet-stream"}


def problem(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == response.status
    return response.status, document["type"].removeprefix("urn:cutlayer:"), document["detail"]


def test_a_job_is_accepted_then_polled(live, float_release):
    accepted = live.submit(live.version, rows(3), reference="order 7")
    assert (accepted.status, accepted.json()["status"], accepted.headers["Retry-After"]) == (202, "queued", "1")
    job = until(lambda: (job := live.call("GET", accepted.headers["Location"]).json())["ended_at"] and job)
    assert (job["status"], job["reference"], job["version"], job["error"]) == ("succeeded", "order 7", 1, None)
    assert [len(result["top"]) for result in job["results"]] == [5, 5, 5]
    Direct(float_release).check(rows(3), job["results"])


def test_binary_and_json_give_the_same_results(live):
    path = f"/v1/models/m/jobs?extractor={live.version.extractor}&top_k=99"
    binary = live.call("POST", path, headers=BINARY, wait=20, body=np.array(rows(4), "<f4").tobytes())
    assert binary.status == 200
    assert binary.json()["results"] == live.submit(live.version, rows(4), wait=20, top_k=99).json()["results"]
    assert {top["label"] for top in binary.json()["results"][0]["top"]} == set(LABELS)


def test_concurrent_jobs_of_mixed_sizes_share_batches_and_get_their_own_rows(live, float_release):
    def batches():
        text = live.call("GET", "/metrics").data.decode()
        return float(text.split('cutlayer_batch_rows_count{pool="default"} ')[1].split()[0])

    def one(seed):
        sent = rows(1 + seed % 7, seed)
        head = ["default", "other: head"][seed % 2]
        return seed, sent, live.submit(live.version, sent, wait=25, top_k=1 + seed % 3, head=head).json()

    with ThreadPoolExecutor(64) as callers:
        answers = list(callers.map(one, range(640)))
    heads = [Direct(float_release, 0), Direct(float_release, 1)]
    for seed, sent, job in answers:
        heads[seed % 2].check(sent, job["results"])
        assert len(job["results"][0]["top"]) == 1 + seed % 3
    assert until(batches) > 0
    ids = {job["id"] for _, _, job in answers}
    ran = [json.loads(line)["jobs"] for line in live.log.read_text().splitlines() if '"message":"ran"' in line]
    assert max(len(ids.intersection(batch)) for batch in ran) > 1


def test_an_exported_head_is_served(live, packaged_release):
    Direct(packaged_release).check(rows(1), live.submit(live.packaged, rows(1), "packaged", wait=25).json()["results"])


@pytest.mark.parametrize(
    ("change", "status", "kind", "cause"),
    [
        ({"features": [[1, 2]]}, 422, "invalid", "length 2"),
        ({"features": [[1] * 6, [1] * 5]}, 422, "invalid", "differ in length"),
        ({"features": []}, 422, "invalid", "one or more rows"),
        ({"features": [1, 2, 3, 4, 5, 6]}, 422, "invalid", "rows of numbers"),
        ({"features": [["1"] * 6]}, 422, "invalid", "rows of numbers"),
        ({"features": [[True] * 6]}, 422, "invalid", "rows of numbers"),
        ({"features": [[float("nan")] * 6]}, 422, "invalid", "NaN"),
        ({"features": [[1e39] * 6]}, 422, "invalid", "too large"),
        ({"features": [[1] * 6] * 10_001}, 422, "invalid", "10000 rows"),
        ({"features": [[0] * 700_000]}, 413, "too-large", "as binary"),
        ({"extractor": "0" * 64}, 422, "unknown-extractor", "extractor"),
        ({"head": "nope"}, 422, "unknown-head", "default, other: head"),
        ({"top_k": 0}, 422, "invalid", "top_k"),
        ({"top_k": 1.5}, 422, "invalid", "top_k"),
        ({"deadline": -1}, 422, "invalid", "deadline"),
        ({"deadline": "2030-01-01T00:00:00"}, 422, "invalid", "zone"),
        ({"webhook_url": "ftp://127.0.0.1/"}, 422, "invalid", "http or https"),
        ({"webhook_url": "http://127.0.0.2/"}, 422, "invalid", "CUTLAYER_WEBHOOK_ALLOW_HOSTS"),
        ({"image": "raw"}, 422, "invalid", "image: Unknown field"),
    ],
)
def test_a_bad_submission_names_its_cause_and_queues_nothing(live, change, status, kind, cause):
    before = set(live.redis.keys("cl:job:*"))
    body = {"extractor": live.version.extractor, "features": rows(1), **change}
    answer = problem(live.call("POST", "/v1/models/m/jobs", json=body))
    assert answer[:2] == (status, kind)
    assert cause in answer[2]
    assert set(live.redis.keys("cl:job:*")) <= before


@pytest.mark.parametrize("code", [-1, 0.5, 256, 1000])
def test_a_code_out_of_range_is_refused(live, code):
    assert "out of range" in problem(live.submit(live.coded, [[code] * live.coded.features.dim], "coded"))[2]


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [("m", b"", "whole rows"), ("m", b"\0" * 25, "whole rows"), ("m", b"\xff" * 24, "NaN"), ("coded", None, "range")],
)
def test_bad_binary_features_are_refused(live, name, body, cause):
    version = live.coded if name == "coded" else live.version
    body = b"\xff" * version.features.dim if body is None else body
    path = f"/v1/models/{name}/jobs?extractor={version.extractor}"
    assert cause in problem(live.call("POST", path, headers=BINARY, body=body))[2]


def test_other_bad_requests_are_problems_too(live):
    path, as_json = "/v1/models/m/jobs", {"Content-Type": "application/json"}
    assert problem(live.submit(live.version, rows(1), "nope"))[:2] == (404, "unknown-model")
    assert problem(HTTP.request("POST", live.url + path, json={}))[:2] == (401, "unauthorized")
    assert problem(live.call("POST", path, headers={"Content-Type": "image/png"}, body=b"x"))[0] == 415
    assert problem(live.call("POST", path, headers=as_json, body=b"{"))[:2] == (400, "malformed")
    assert problem(live.call("POST", path, headers=as_json, body=b'"\xff"'))[:2] == (400, "malformed")
    assert problem(live.call("POST", path, headers=as_json, body=b"[]"))[0] == 422
    # Python 3.13 can parse the first, and 3.11 cannot.
    deep, deeper = (live.call("POST", path, headers=as_json, body=b"[" * n + b"]" * n) for n in (5000, 2_000_000))
    assert problem(deep)[:2] == (422, "invalid")
    assert "nested" in problem(deeper)[2]
    assert problem(live.call("PUT", path))[0] == 405
    assert problem(live.call("GET", "/nowhere"))[0] == 404
    body = {"extractor": live.version.extractor, "features": rows(1)}
    assert "query string" in problem(live.call("POST", f"{path}?top_k=1", json=body))[2]


def test_a_repeat_returns_the_same_job_and_another_body_is_refused(live):
    headers = {"Idempotency-Key": "repeat"}
    with ThreadPoolExecutor(16) as callers:
        jobs = list(
            callers.map(lambda _: live.submit(live.version, rows(1), wait=20, headers=headers).json(), range(16))
        )
    assert all(job == jobs[0] and job["status"] == "succeeded" for job in jobs)
    assert problem(live.submit(live.version, rows(1, 1), headers=headers))[:2] == (422, "idempotency-conflict")
    assert problem(live.submit(live.version, rows(1), headers=headers, top_k=1))[1] == "idempotency-conflict"
    assert live.submit(live.version, rows(1), key=live.new_key()[0], headers=headers).json()["id"] != jobs[0]["id"]


def test_a_bundle_is_immutable_and_takes_ranges(live, float_release):
    model = live.call("GET", "/v1/models/m").json()
    assert model in live.call("GET", "/v1/models").json()["models"]
    url, data = model["extractor"]["url"], (float_release / "extractor.bundle").read_bytes()
    whole = live.call("GET", url)
    assert whole.data == data
    assert "immutable" in whole.headers["Cache-Control"]
    part = live.call("GET", url, headers={"Range": "bytes=100-"})
    assert (part.status, part.data) == (206, data[100:])
    assert live.call("GET", url, headers={"If-None-Match": whole.headers["ETag"]}).status == 304


def test_the_head_is_never_served_as_a_bundle(live, float_release):
    for stored in [live.version.release, *(path.name for path in (float_release / "heads").iterdir())]:
        assert live.call("GET", f"/v1/bundles/{stored}").status == 404


def test_cancel_erase_deadline_and_expiry(make_service, receiver):
    service = make_service(result_seconds=3)
    service.start("webhooks")
    service.start("web")
    job = service.submit(service.version, rows(1), webhook_url=receiver.url).json()
    late = service.submit(service.version, rows(1), webhook_url=receiver.url, deadline=0.2).json()
    past = service.submit(service.version, rows(1), deadline="2020-01-01T00:00:00Z").json()
    assert service.call("GET", f"/v1/jobs/{job['id']}", wait=0.2).json()["status"] == "queued"
    assert service.call("DELETE", f"/v1/jobs/{job['id']}").json()["status"] == "canceled"
    assert [service.ended(each["id"])["status"] for each in (late, past)] == ["expired", "expired"]
    until(lambda: len(receiver.received) == 2)
    assert {json.loads(each.body)["type"] for each in receiver.received} == {"job.canceled", "job.expired"}
    assert service.redis.keys("cl:features:*") == []

    erased = service.submit(service.version, rows(1)).json()["id"]
    queries = ["", "?erase=False", "?erase=0", "?erase=maybe", "", ""]
    assert [service.call("DELETE", f"/v1/jobs/{erased}{query}").status for query in queries] == [
        200,
        200,
        200,
        422,
        204,
        404,
    ]
    until(lambda: service.call("GET", f"/v1/jobs/{late['id']}").status == 404)
    kinds = ["job", "queue:lane", "queue:states", "deliver", "due", "dead", "kept"]
    until(lambda: not any(service.redis.keys(f"cl:{kind}*") for kind in kinds))
    assert service.redis.hkeys("cl:load") == [b"room"]
