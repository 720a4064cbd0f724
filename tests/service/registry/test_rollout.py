import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from msgspec.structs import replace

from cutlayer.cli.models import _try_heads
from cutlayer.errors import CutlayerError, InputError, TrustError
from cutlayer.formats.release import Release
from cutlayer.service.ops.status import ServiceStatus
from cutlayer.service.registry.models import Models
from cutlayer.service.registry.release_store import ReleaseStore
from tests.support import releases
from tests.support.releases import Direct, rows
from tests.support.service import Service, until


def test_twenty_changes_under_load_fail_no_job_and_mismatch_no_head(
    make_service, float_release, other_release, tmp_path
):
    service = make_service(max_heads=3)
    service.start("up")
    folders, answers, stop = {1: float_release}, [], threading.Event()
    extractors = [service.version, service.publish(other_release, "m")]
    folders[2] = other_release

    def caller(index):
        while not stop.is_set():
            answers.append((version := extractors[index % 2], service.submit(version, rows(2), wait=25).json()))

    with ThreadPoolExecutor(4) as callers, service.rollout() as rollout:
        running = [callers.submit(caller, index) for index in range(4)]
        try:
            for step in range(20):
                seen = len(answers)
                if step % 4 < 2:
                    folder = releases.with_heads(folders[1 + step % 2], tmp_path / f"r{step}", seed=10 + step)
                    folders[service.publish(folder, "m").number] = folder
                elif step % 4 == 2:
                    rollout.roll_back("m")
                else:
                    rollout.promote("m", 1 + step // 4)
                until(lambda: len(answers) > seen + 10)  # noqa: B023
        finally:
            stop.set()
        for future in running:
            future.result()
    heads = {number: Direct(folder) for number, folder in folders.items()}
    for version, job in answers:
        assert Release.open(folders[job["version"]]).index.extractor == job["extractor"] == version.extractor
        heads[job["version"]].check(rows(2), job["results"])
    assert {job["version"] for _, job in answers} == set(folders)
    assert sum(row["jobs"] for row in service.cli("models", "list", "--json")) == len(answers)


def test_a_job_runs_on_its_own_version_and_a_retired_bundle_is_replaced(make_service, float_release, other_release):
    service, sample = make_service(), np.ones(12)
    service.start("web")
    model = service.client().model("m")
    job, features = model.submit([sample], idempotency_key="before"), model.extract([sample])
    assert "is current" in service.cli("models", "retire", "m", 1, check=False)
    service.publish(other_release, "m")
    assert model.submit([sample]).version == 1
    service.cli("models", "retire", "m", 1)
    assert service.submit(service.version, rows(1)).status == 410
    assert model.submit([sample], idempotency_key="before").id == job.id

    service.start("worker")
    Direct(float_release).check(features, service.ended(job.id)["results"])
    assert model.submit([sample]).wait().version == 2
    assert [row["state"] for row in service.cli("models", "--json")] == ["retired", "current"]

    broken = releases.with_heads(other_release, service.folder / "broken", weights=b"not safetensors")
    assert "could not load" in service.cli("publish", broken, "--name", "m", "--unaudited", check=False)
    assert model.submit([sample]).wait().version == 2
    service.stop()
    assert "does not load" in service.cli("publish", broken, "--name", "m", "--unaudited", check=False)


def test_concurrent_and_interrupted_publishes_leave_nothing_half_done(make_service, other_release):
    service = make_service()
    with service.rollout() as rollout:
        release = Release.open(other_release)
        with (
            mock.patch.object(ReleaseStore, "add", side_effect=[None, KeyboardInterrupt]),
            pytest.raises(KeyboardInterrupt),
        ):
            rollout.publish(release, "m", unaudited=True)
        assert Models(service.redis).require("m").current == service.version
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda _: rollout.publish(release, "m", unaudited=True), range(8)))
    versions = Models(service.redis).require("m").versions
    assert [version.number for version in versions] == list(range(1, 10))
    assert [version.sequence for version in versions] == sorted({version.sequence for version in versions})


def test_a_bad_folder_or_name_is_refused(make_service, coded_release, tmp_path):
    service = make_service()
    assert "not a release" in service.cli("publish", tmp_path, "--name", "p", check=False)
    assert "cannot name a model" in service.cli("publish", coded_release[0], "--name", "a/b", check=False)
    assert [model.name for model in Models(service.redis).all()] == ["m"]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("publish rollback publish rollback", 1),
        ("publish publish rollback rollback", 1),
        ("publish publish rollback publish rollback", 2),
        ("publish promote:1 publish rollback", 1),
        ("publish rollback promote:2 publish rollback", 2),
        ("publish rollback publish rollback rollback", None),
        ("other rollback other retire:1 rollback", None),
    ],
)
def test_a_rollback_never_goes_to_a_version_that_was_rolled_back(
    make_service, float_release, other_release, steps, expected
):
    service = make_service()
    with (
        service.rollout() as rollout,
        contextlib.nullcontext() if expected else pytest.raises(InputError, match="back to"),
    ):
        actions = {
            "publish": lambda: service.publish(float_release, "m"),
            "other": lambda: service.publish(other_release, "m"),
            "rollback": lambda: rollout.roll_back("m"),
            "promote": lambda number: rollout.promote("m", int(number)),
            "retire": lambda number: rollout.retire("m", int(number)),
        }
        for action, *numbers in (step.split(":") for step in steps.split()):
            actions[action](*numbers)
        assert rollout.models.require("m").current.number == expected


def test_a_rollback_says_when_the_bad_version_still_answers_some_phones(make_service, other_release):
    service = make_service()
    service.publish(other_release, "m")
    assert "cutlayer models retire m 2" in service.cli("models", "rollback", "m")


def test_a_head_that_can_run_code_needs_the_publishers_signature(make_service, packaged_release, tmp_path):
    service = make_service(store=tmp_path / "store")
    version = service.publish(packaged_release, "p")
    service.start("web")
    job = service.submit(version, rows(1), "p").json()
    elsewhere = {
        "REDIS_URL": f"unix://{service.redis.config_get('unixsocket')['unixsocket']}",
        "CUTLAYER_HOME": tmp_path / "w",
    }
    stranger = service.start("worker", CUTLAYER_PUBLISHER="clp_" + "A" * 43, **elsewhere)
    problems = until(lambda: ServiceStatus.read(service.redis, service.settings).problems)
    assert "not signed by a pinned publisher" in problems[0]
    assert service.submit(service.version, rows(1), wait=25).json()["status"] == "succeeded"
    assert service.call("GET", f"/v1/jobs/{job['id']}").json()["ended_at"] is None
    service.stop(stranger)
    service.start("worker", CUTLAYER_PUBLISHER=service.publisher, **elsewhere)
    assert service.ended(job["id"])["status"] == "succeeded"


def test_the_signing_key_rotates_without_stranding_an_app(make_service, float_release):
    service = make_service()
    service.start("web")
    old, installed = service.publisher, service.client()
    installed.model("m")
    new = service.cli("publisher", "rotate", "--json")["publishers"][0]
    service.publish(float_release, "m")
    updated = service.client(publisher=[new])
    assert installed.model("m").bits == updated.model("m").bits

    service.cli("publisher", "drop", old)
    assert "only signing key" in service.cli("publisher", "drop", new, check=False)
    service.publish(float_release, "m")
    updated.model("m")
    with pytest.raises(TrustError):
        installed.model("m")

    service.env["CUTLAYER_SIGNING_KEY"] = str(service.folder / "another-machine.pem")
    assert service.cli("keys", "create", "k", "--json")["publisher"] == new  # from the home's list
    assert not (service.folder / "another-machine.pem").exists()
    with pytest.raises(CutlayerError, match="--new-publisher"):
        service.publish(float_release, "m")


def test_a_missing_signing_key_is_not_made_up(make_service, float_release):
    service = make_service()
    service.env["CUTLAYER_SIGNING_KEY"] = str(missing := service.folder / "another-machine.pem")
    with pytest.raises(TrustError, match=service.publisher):
        service.publish(float_release, "new")
    with service.rollout() as rollout, pytest.raises(TrustError, match=service.publisher):
        rollout.promote("m", 1)
    assert not missing.exists()
    assert service.publish(float_release, "new", new_publisher=True).number == 1


@pytest.mark.parametrize("field", ["extractor", "release", "verdict", "limit", "private"])
def test_a_record_that_was_changed_in_redis_is_not_signed(make_service, other_release, field):
    service = make_service()
    current = service.publish(other_release, "m")
    forged = {"verdict": "pass", "limit": 1.0, "private": ["age"]}
    changed = replace(service.version, **{field: forged.get(field, getattr(current, field))})
    Models(service.redis).change("m", lambda model: replace(model, versions=[changed, current]))
    with service.rollout() as rollout, pytest.raises(TrustError, match="record in Redis was changed"):
        rollout.roll_back("m")


def test_nothing_becomes_current_from_the_wrong_store(make_service, float_release, tmp_path):
    service = make_service()
    url = f"unix://{service.redis.config_get('unixsocket')['unixsocket']}"
    laptop = Service(tmp_path / "laptop", url, signing_key=service.env["CUTLAYER_SIGNING_KEY"])
    with laptop, pytest.raises(CutlayerError, match="CUTLAYER_STORE is not set"):
        laptop.publish(float_release, "m")
    ReleaseStore(service.settings).path(service.version.extractor).unlink()
    with service.rollout() as rollout, pytest.raises(CutlayerError, match="lacks the file"):
        rollout.promote("m", 1)


def test_with_no_worker_a_head_that_loads_but_cannot_run_is_refused(float_release):
    failing = mock.patch("cutlayer.device.graph.Graph.__call__", side_effect=RuntimeError("no kernel"))
    with failing, pytest.raises(CutlayerError, match="no kernel"):
        _try_heads(Release.open(float_release))
