import threading
import weakref
from unittest import mock

import pytest
import torch

from cutlayer.formats.release import Release
from cutlayer.heads import served
from cutlayer.service.queue.lanes import HeadName
from cutlayer.workers.inference import devices, head_cache
from cutlayer.workers.inference.head_cache import HeadCache, VersionGone
from cutlayer.workers.inference.head_runner import HeadRunner
from tests.support.releases import Direct, rows, with_heads
from tests.support.service import until


def name_of(version, head="default", model="m"):
    return HeadName.of(model, version.number, version.release, head)


def loaded(cache, name):
    return until(lambda: cache.get(name))


@pytest.fixture
def modules_alive(monkeypatch):
    """For each module that is loaded, how many earlier ones were still in memory at that moment."""
    counts, alive, real_load = [], weakref.WeakSet(), served.load

    def load(*arguments):
        counts.append(len(alive))
        module = real_load(*arguments)

        def ranker(features, k):
            return module(features, k)

        alive.add(ranker)
        return ranker

    monkeypatch.setattr(served, "load", load)
    return counts


def test_a_slow_load_holds_up_no_other_head(make_service):
    service, stalled = make_service(), threading.Event()
    cache = HeadCache(service.redis, service.settings, "cpu")
    first, other = name_of(service.version), name_of(service.version, "other: head")
    loaded(cache, first)
    cache.loader.submit(stalled.wait)
    assert cache.get(other) is None
    assert cache.limits().heads[other.text][0] == 0
    assert cache.get(first)
    stalled.set()
    cache.loader.shutdown()
    assert cache.limits().heads[other.text][0] > 0
    assert cache.get(other)


def test_a_head_that_will_not_load_is_reported_before_its_first_job(make_service):
    service = make_service()
    cache = HeadCache(service.redis, service.settings, "cpu")
    with mock.patch.object(HeadRunner, "warm", side_effect=[None, OSError("no room")]):
        cache.preload(cache.models.require("m"))
        cache.loader.shutdown()
    assert cache.faults() == {"m:1:other: head": "no room"}


def test_after_redis_is_lost_a_version_number_is_answered_by_its_new_weights(make_service, float_release, tmp_path):
    service = make_service()
    service.start("up")
    assert service.submit(service.version, rows(3), wait=25).json()["status"] == "succeeded"
    service.redis.flushall()
    service.key, retrained = None, with_heads(float_release, tmp_path / "retrained", seed=5)
    version = service.publish(retrained, "m")
    job = until(lambda: (answer := service.submit(version, rows(3), wait=25)).status == 200 and answer.json())
    assert (job["version"], job["head_id"]) == (1, Release.open(retrained).index.heads[0].id)
    Direct(retrained).check(rows(3), job["results"])

    with pytest.raises(VersionGone, match="Submit it again"):
        HeadCache(service.redis, service.settings, "cpu").get(name_of(service.version))


def test_room_is_made_by_bytes_before_a_head_loads(make_service, float_release, tmp_path, modules_alive):
    release = Release.open(float_release)
    service = make_service(max_head_bytes=int(2.5 * len(release.weights(release.index.heads[0]))))
    cache = HeadCache(service.redis, service.settings, "cpu")
    for seed in range(1, 5):
        loaded(cache, name_of(service.publish(with_heads(float_release, tmp_path / str(seed), seed), "m")))
    assert modules_alive == [0, 1, 1, 1]


def test_equal_weights_are_loaded_once(make_service, float_release, tmp_path, modules_alive):
    service = make_service()
    cache = HeadCache(service.redis, service.settings, "cpu")
    loaded(cache, name_of(service.version))
    # The same seed gives the first head the same weights, under another name.
    version = service.publish(with_heads(float_release, tmp_path / "again", names=["renamed"]), "n")
    loaded(cache, name_of(version, "renamed", "n"))
    assert modules_alive == [0]


def test_a_load_that_runs_out_of_memory_evicts_another_head(make_service):
    service = make_service()
    cache = HeadCache(service.redis, service.settings, "cpu")
    loaded(cache, name_of(service.version))
    with mock.patch.object(HeadRunner, "warm", side_effect=[torch.OutOfMemoryError, None]):
        loaded(cache, name_of(service.version, "other: head"))
    assert [source.head for source in cache.memory.runners()] == ["other: head"]


def test_a_device_that_dies_during_loading_ends_the_worker(make_service):
    service = make_service()
    with mock.patch.object(devices, "memory_bytes", return_value=1 << 30):
        cache = HeadCache(service.redis, service.settings, "cuda:0")
    with (
        mock.patch.object(served, "load", side_effect=RuntimeError),
        mock.patch.object(torch, "ones", side_effect=RuntimeError("CUDA error: unspecified launch failure")),
        mock.patch("cutlayer.workers.inference.head_cache.end_process") as end_process,
    ):
        cache.get(name_of(service.version))
        cache.loader.shutdown()
    end_process.assert_called_once_with("cuda:0 failed: RuntimeError")


def test_an_operator_can_fix_a_batch_size_for_a_model_or_a_head(make_service):
    service = make_service(batch_rows="m=300,m/default=7")
    cache = HeadCache(service.redis, service.settings, "cpu")
    assert [loaded(cache, name_of(service.version, head)).size.rows for head in service.version.heads] == [7, 300]


def test_a_head_is_not_evicted_before_the_batch_that_it_was_loaded_for(make_service, other_release, monkeypatch):
    service = make_service(max_heads=1)
    names = [name_of(service.version), name_of(service.version, "other: head")]
    names.append(name_of(service.publish(other_release, "other"), model="other"))
    cache, busy = HeadCache(service.redis, service.settings, "cpu"), threading.Event()
    monkeypatch.setattr(head_cache, "LOAD_WAIT_SECONDS", 0)
    # All three have jobs before the first has loaded.
    cache.loader.submit(busy.wait)
    assert [cache.get(name) for name in names] == [None] * 3
    busy.set()
    for name in names:
        until(lambda name=name: cache.limits().heads.get(name.text, [0])[0])
        assert cache.get(name)
