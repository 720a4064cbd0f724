"""Both clients on a bad network."""

import itertools
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from cutlayer.errors import ServiceError
from tests.support.network import Proxy
from tests.support.releases import Direct
from tests.support.service import until

both = pytest.mark.parametrize("language", ["python", "typescript"])
SAMPLES = np.random.default_rng(0).normal(size=(1000, 12)).round(3).tolist()


class Dropper:
    """Cuts a third of all exchanges: half on the way up, and half once the server has acted and answered."""

    def __init__(self):
        self.random, self.dropped, self.exchanges = random.Random(0), 0, 0
        self.jobs, self.lock = set(), threading.Lock()

    def __call__(self, data, upward):
        if not data.startswith((b"GET /", b"POST /", b"HTTP/1.1 ")):
            return data
        with self.lock:
            self.jobs.update(re.findall(rb"(?i)location: /v1/jobs/(\w+)", data))
            drop = self.random.random() < (1 / 6 if upward else 1 / 5)
            self.exchanges += upward
            self.dropped += drop
        return None if drop else data


@both
def test_dropped_connections_lose_no_result_and_repeat_no_job(language, service, node, float_release):
    with Proxy(service.port, dropper := Dropper()) as proxy:
        if language == "python":
            model = service.client(proxy.url, timeout=120).model("m")
            with ThreadPoolExecutor(24) as threads:
                results = msgspec.to_builtins(list(threads.map(model.predict, SAMPLES)))
        else:
            code = """
                const [model, results, queue] = [await client().model("m"), [], given.samples.entries()];
                const lane = async () => { for (const [i, x] of queue) results[i] = await model.predict(x) };
                await Promise.all(Array.from({length: 24}, lane));
                return results"""
            results = node(code, url=proxy.url, samples=SAMPLES, timeoutMs=120_000)
    Direct(float_release).check(service.client().model("m").extract(SAMPLES), results)
    assert 0.28 < dropper.dropped / dropper.exchanges < 0.39
    assert len(dropper.jobs) == 1000


@both
def test_a_download_resumes_after_a_cut_and_after_a_restart(language, service, node, tmp_path, trained):
    size, ranges, state = (trained["digits"].folder / "extractor.bundle").stat().st_size, [], {"left": None}

    def tap(data, upward):
        if upward and b"/v1/bundles/" in data:
            ranges.append(int(found[1]) if (found := re.search(rb"(?i)range: bytes=(\d+)-", data)) else 0)
            state["left"] = size // 3
            return None if state["away"] and ranges[-1] else data
        if upward:
            state["left"] = None
        if state["left"] is None:
            return data
        data = data[: state["left"]]
        state["left"] -= len(data)
        if data and not state["left"]:
            # Late enough for the client to have read what came before.
            threading.Timer(0.2, proxy.cut).start()
        return data or None

    def load(seconds):
        if language == "typescript":
            code = 'return client().model("digits").then(({name}) => name, ({kind}) => kind)'
            return node(code, url=proxy.url, timeoutMs=seconds * 1000)
        try:
            return service.client(proxy.url, cache=tmp_path, timeout=seconds).model("digits").name
        except ServiceError as error:
            return error.kind

    with Proxy(service.port, tap) as proxy:
        state["away"] = True
        until(lambda: load(1) == "unreachable" and any(ranges))
        ranges.clear()
        state["away"] = False
        assert load(30) == "digits"
    assert 0 < ranges[0] < ranges[-1] < size


@both
def test_a_reopened_app_extracts_offline_even_without_a_token(language, service, node, tmp_path):
    def no_token():
        raise ConnectionError("The app's backend is out of reach too.")

    def extract(online):
        if language == "python":
            client = service.client(proxy.url, None if online else no_token, cache=tmp_path, timeout=online or 0.2)
            return client.model("m").extract(SAMPLES[:2])
        code = """
            const key = given.online ? given.key : () => fetch(given.url).then((response) => response.text());
            return (await (await client({key}).model("m")).extract(given.samples)).map((row) => [...row])"""
        return node(code, url=proxy.url, online=online, samples=SAMPLES[:2], timeoutMs=online * 1000 or 200)

    with Proxy(service.port) as proxy:
        expected = extract(online=30)
    np.testing.assert_array_equal(extract(online=0), expected)


@both
def test_a_job_is_picked_up_by_its_id_under_a_renewed_token(language, service, node, float_release):
    tokens = [service.token(subject="phone", ttl=1), service.token(subject="phone")]
    until(lambda: service.call("GET", "/v1/models", tokens[0]).status == 401)
    if language == "python":
        job = service.client(key=tokens[1]).model("m").submit(SAMPLES[:3]).id
        renew = itertools.cycle(tokens).__next__
        results = msgspec.to_builtins(service.client(key=renew).job(job).wait().results)
    else:
        code = 'return (await (await client().model("m")).submit(given.samples)).id'
        job = node(code, key=tokens[1], samples=SAMPLES[:3])
        code = "return (await client({key: async () => given.tokens.shift()}).job(given.job)).wait()"
        results = node(code, tokens=tokens, job=job)
    Direct(float_release).check(service.client().model("m").extract(SAMPLES[:3]), results)
