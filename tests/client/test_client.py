import base64
import json
import re
import shutil
import socket
import time
from unittest import mock

import msgspec
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from PIL import Image
from typer.testing import CliRunner

from cutlayer import Client
from cutlayer.cli import cli
from cutlayer.client import transport
from cutlayer.errors import CutlayerError, InputError, JobError, ServiceError, TrustError, WaitTimeout
from cutlayer.formats.statement import public_text
from tests.support.network import Proxy, Receiver
from tests.support.releases import Direct
from tests.support.service import free_port, until


def test_only_features_leave_the_device(live, coded_release):
    folder, samples, labels = coded_release
    sent = bytearray()
    with Proxy(live.port, lambda data, upward: (sent.extend(data) if upward else None) or data) as proxy:
        model = live.client(proxy.url).model("coded")
        job = model.submit(samples[:50]).wait()
    features = model.extract(samples[:50])
    assert [result.label for result in job.results] == labels[:50].tolist()
    Direct(folder).check(features, live.ended(job.id)["results"])
    # Every byte sent is accounted for: header lines, and the features.
    assert sent.count(b"\r\n\r\n" + features.tobytes()) == 1
    rest = bytes(sent).replace(features.tobytes(), b"").decode("ascii")
    allowed = ("GET /v1/", "POST /v1/models/coded/jobs?extractor=", "Host:", "Accept-Encoding:", "User-Agent:")
    allowed += ("Authorization:", "Content-Length:", "Content-Type:", "Idempotency-Key:", "Prefer:")
    assert all(line.startswith(allowed) and len(line) < 130 for line in rest.split("\r\n") if line)
    assert samples[0].tobytes()[:8] not in sent


def fake_server(live, model, change_bundle=lambda data: data):
    """Answers every name with this model document, and bundles from the real service."""

    def answer(handler):
        body = json.dumps(model).encode()
        if "bundles" in handler.path:
            body = change_bundle(live.call("GET", handler.path).data)
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    return Receiver(answer)


@pytest.mark.parametrize("attack", ["byte", "key", "model", "statement", "bits"])
def test_what_the_publisher_did_not_sign_is_refused_before_anything_runs(live, attack):
    document = live.call("GET", "/v1/models/" + ("coded" if attack == "model" else "m")).json()
    statement = base64.b64decode(document["statement"])
    if attack == "key":
        document["signatures"] = [base64.b64encode(Ed25519PrivateKey.generate().sign(statement)).decode()]
    if attack == "statement":
        swapped = statement.replace(live.version.extractor.encode(), live.coded.extractor.encode())
        document["statement"] = base64.b64encode(swapped).decode()
    flip = (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:]) if attack == "byte" else (lambda data: data)
    with (
        fake_server(live, document, flip) as server,
        mock.patch("cutlayer.client.loader.Bundle.read") as read,
        pytest.raises(TrustError),
    ):
        live.client(server.url, max_bits=191 if attack == "bits" else 192).model("m")
    read.assert_not_called()


def test_an_older_sequence_is_refused_but_a_rollback_is_not(live, float_release, other_release):
    live.publish(float_release, "turning")
    document = live.call("GET", "/v1/models/turning").json()
    first = dict(document)
    with fake_server(live, document) as server:
        client = live.client(server.url, publisher=[public_text(Ed25519PrivateKey.generate()), live.publisher])
        client.model("turning")
        live.publish(other_release, "turning")
        live.cli("models", "rollback", "turning")
        document |= live.call("GET", "/v1/models/turning").json()
        assert document["extractor"] == first["extractor"]
        client.model("turning")
        document |= first
        with pytest.raises(TrustError, match="older sequence"):
            client.model("turning")


def test_the_cache_works_offline_and_mends_itself(live, tmp_path):
    requests = []
    with Proxy(live.port, lambda data, upward: requests.append(data) or data) as proxy:
        client = live.client(proxy.url, cache=tmp_path, timeout=0.5)
        features = client.model("m").extract([np.ones(12)])
        (bundle,) = tmp_path.rglob("*.bundle")
        whole = bundle.read_bytes()
        bundle.write_bytes(b"damaged")
        bundle.with_suffix(".part").write_bytes(whole[:100])
        client.model("m")
        assert bundle.read_bytes() == whole
        assert any(b"Range: bytes=100-" in data for data in requests)
        for wrong in (b"junk", whole + b"more"):
            bundle.unlink()
            bundle.with_suffix(".part").write_bytes(wrong)
            client.model("m")
    model = client.model("m")
    assert (model.extract([np.ones(12)]) == features).all()
    with pytest.raises(ServiceError, match="cannot be reached"):
        model.predict(np.ones(12))


def test_a_refresh_loads_only_a_new_extractor_and_drops_the_old(live, float_release, other_release, tmp_path):
    live.publish(float_release, "renewed")
    model = live.client(cache=tmp_path).model("renewed")
    before = model.extractor
    model.refresh()
    assert model.extractor is before
    newer = live.publish(other_release, "renewed")
    model.refresh()
    assert [path.stem for path in tmp_path.rglob("*.bundle")] == [newer.extractor]


def test_an_upload_may_take_longer_than_connecting_may(monkeypatch):
    def read_late(handler):
        # The slow server is what is tested.
        time.sleep(0.5)
        handler.rfile.read(int(handler.headers["Content-Length"]))
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n7")

    monkeypatch.setattr(transport, "CONNECT_SECONDS", 0.1)
    with Receiver() as server:
        server.RequestHandlerClass.do_POST = read_late
        link = transport.Transport(server.url, "key", 20)
        # More than the sockets' buffers hold.
        assert link.request("POST", "/", int, body=bytes(32 << 20), deadline=link.deadline()) == 7


def test_a_lost_answer_is_retried_as_the_same_job(live):
    lost = []

    def tap(data, upward):
        if data.startswith(b"HTTP/1.1 202") and len(lost) < 2:
            return lost.append(data)
        return data

    with Proxy(live.port, tap) as proxy:
        job = live.client(proxy.url).model("m").submit([np.ones(12)])
    assert [job.id.encode() in data for data in lost] == [True, True]
    assert live.client().job(job.id).wait().results


def test_an_answer_without_its_results_is_named(live):
    def empty(data, upward):
        return re.sub(rb'"results":\[.*\]', lambda found: b'"results":[]'.ljust(len(found[0])), data)

    with Proxy(live.port, empty) as proxy, pytest.raises(ServiceError, match="0 results for 1"):
        live.client(proxy.url).model("m").predict(np.ones(12))


def test_a_repeated_wait_asks_only_for_the_time_that_is_left():
    def busy_once(handler):
        # The slow answer uses up some of the time.
        time.sleep(0.2)
        return 503 if len(handler.server.received) == 1 else 200

    with Receiver(busy_once) as server:
        link = transport.Transport(server.url, "key", 20)
        link.request("GET", "/", type(None), deadline=link.deadline(), wait=True)
    first, second = (float(got.headers["Prefer"].removeprefix("wait=")) for got in server.received)
    assert second < first <= 20


def test_retry_after_is_honoured_and_every_call_has_a_deadline(live):
    def busy(handler):
        handler.wfile.write(b"HTTP/1.1 503 Busy\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n")

    with Receiver(busy) as server, pytest.raises(ServiceError, match="503"):
        live.client(server.url, timeout=1.9).job("a")
    assert server.received[1].at - server.received[0].at >= 1

    def drip(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n")
        while not handler.server.closed.wait(0.05):
            handler.wfile.write(b" ")

    with Receiver(drip) as server, pytest.raises(ServiceError):
        live.client(server.url, timeout=0.3).job("a")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ServiceError):
        live.client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.3).job("a")


def test_an_expired_token_is_renewed_through_the_callback(live):
    backend, issued = live.client(), []

    def renew():
        issued.append(backend.create_token("phone", ttl=1).token)
        return issued[-1]

    job = live.client(key=renew).model("m").submit([np.ones(12)])
    before = len(issued)
    until(lambda: live.call("GET", "/v1/models", issued[-1]).status == 401)
    assert job.wait().status == "succeeded"
    assert len(issued) > before
    with pytest.raises(ServiceError, match="unknown"):
        live.client(key=lambda: "never-valid").model("m")


def test_wait_cancel_and_erase(live, float_release):
    live.publish(float_release, "unserved", pool="nobody")
    job = live.client().model("unserved").submit([np.ones(12)])
    with pytest.raises(WaitTimeout):
        job.wait(0.2)
    assert job.cancel().cancel().status == "canceled"
    with pytest.raises(JobError, match="canceled"):
        job.wait()
    job.erase()
    with pytest.raises(ServiceError, match="no such job"):
        job.refresh()


def test_many_samples_go_as_a_few_jobs_and_come_back_in_order(live, float_release):
    samples, model = np.random.default_rng(0).normal(size=(2000, 12)), live.client().model("m")
    before = live.jobs.totals().get(("m", 1), {}).get("succeeded", 0)
    results = list(model.predict_many(iter(samples), head="other: head"))
    Direct(float_release, 1).check(model.extract(samples), msgspec.to_builtins(results))
    assert live.jobs.totals()["m", 1]["succeeded"] - before < 20
    assert list(model.predict_many([])) == []


def test_predict_on_the_command_line(live, coded_release, tmp_path):
    _, samples, labels = coded_release
    np.save(tmp_path / "one.npy", samples[0])
    np.save(tmp_path / "many.npy", samples[1:4])
    np.save(tmp_path / "nan.npy", [samples[0], samples[1] * np.nan])
    env = {"CUTLAYER_KEY": live.key, "CUTLAYER_PUBLISHER": live.publisher}
    results = live.cli("predict", "coded", tmp_path / "one.npy", tmp_path / "many.npy", "--json", **env)
    assert [(result["row"], result["label"]) for result in results] == list(zip([0, 0, 1, 2], labels, strict=False))
    one = shutil.copy(tmp_path / "one.npy", tmp_path / "new\nline.npy")

    def predict(*words, **change):
        return CliRunner().invoke(cli, ["predict", *map(str, words)], env=live.env | env | change)

    assert predict("coded", one).stdout.count("\n") == 1
    for words, change, cause in [
        (["nope", one], {}, 'no model "nope"'),
        (["coded", tmp_path / "gone.npy"], {}, "no such file"),
        (["coded", one, tmp_path / "nan.npy", one], {}, "nan.npy:1: The sample holds NaN"),
        (["m", one], {}, "shape"),
        (["coded", one], {"CUTLAYER_KEY": ""}, "CUTLAYER_KEY"),
        (["coded", one], {"CUTLAYER_PUBLISHER": ""}, "CUTLAYER_PUBLISHER"),
        (["coded", one, "--timeout", 0.2], {"CUTLAYER_URL": f"http://127.0.0.1:{free_port()}"}, "cannot be reached"),
    ]:
        error = predict(*words, **change).exception
        assert isinstance(error, CutlayerError)
        assert cause in str(error)


def test_mistakes_in_the_call_are_named(live):
    model = live.client().model("m")
    for samples, options, cause in [
        ("photo.jpg", {}, "list of samples"),
        (Image.new("L", (8, 8)), {}, "list of samples"),
        ([], {}, "one or more"),
        ([np.ones(12)], {"idempotency_key": "注文"}, "ASCII"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.submit(samples, **options)
    with pytest.raises(InputError, match="not text"):
        live.client(key=live.client().create_token).model("m")
    with pytest.raises(InputError, match="CUTLAYER_CACHE"):
        live.client(cache=live.log).model("m")
    with pytest.raises(TrustError, match="max_bits is nan"):
        live.client(max_bits=float("nan")).model("m")
    with pytest.raises(InputError, match="http://"):
        Client("localhost:8000", "key")
    with pytest.raises(InputError, match="clp_"):
        Client(live.url, "key", publisher="oops")
    with pytest.raises(InputError) as caught:
        Client(live.url, "top\nsecret").job("a")
    assert "secret" not in str(caught.value)
