import numpy as np
import pytest

from cutlayer.errors import InputError
from cutlayer.service.registry import canaries
from cutlayer.service.registry.models import Models
from tests.support.releases import RAISE, Direct, rows, with_heads
from tests.support.service import until

HEADS = ("default", "other: head")


@pytest.fixture(scope="module")
def retrained(float_release, tmp_path_factory):
    return with_heads(float_release, tmp_path_factory.mktemp("retrained"), seed=5, names=HEADS)


def model_of(service):
    return Models(service.redis).require("m")


def on_canary(service, subjects):
    model = model_of(service)
    return {subject for subject in subjects if model.answering(model.current, "key", subject) != model.current}


def test_a_canary_takes_its_share_of_subjects_and_keeps_them_as_it_grows(make_service, retrained):
    service, subjects = make_service(), [f"user-{number}" for number in range(10_000)]
    assert service.publish(retrained, "m", canary=5).number == 1
    few = on_canary(service, subjects)
    assert 400 <= len(few) <= 600
    model = model_of(service)
    assert 400 <= sum(model.answering(model.current, "key", None).number == 2 for _ in subjects) <= 600

    service.publish(retrained, "m", canary=25)
    more = on_canary(service, subjects)
    assert few < more
    assert 2300 <= len(more) <= 2700
    assert len(model_of(service).versions) == 2


def test_rollback_promote_retire_and_publish_each_end_a_canary(make_service, float_release, retrained):
    service = make_service()
    service.publish(float_release, "m")
    endings = [
        (lambda rollout, _: rollout.roll_back("m"), 2),
        (lambda rollout, canary: rollout.retire("m", canary), 2),
        (lambda *_: service.publish(float_release, "m"), 6),
        (lambda rollout, canary: rollout.promote("m", canary), 7),
    ]
    for end, current in endings:
        service.publish(retrained, "m", canary=50)
        with service.rollout() as rollout:
            # Retiring a version that was replaced leaves the canary alone.
            rollout.retire("m", 1)
            assert on_canary(service, "abcdefghijklmnop")
            end(rollout, model_of(service).canary.version)
        model = model_of(service)
        assert (model.canary, model.current.number, list(model.routes.values())) == (None, current, [model.current])
    # A version that was only ever a canary is nothing to go back to.
    assert model.rollback_target().number == 6


def test_a_canary_must_fit_the_current_version(make_service, float_release, other_release, retrained, tmp_path):
    service = make_service()
    refusals = [
        (other_release, "m", {}, "needs the extractor"),
        (float_release, "m", {}, "already the current version"),
        (with_heads(float_release, tmp_path / "one", seed=5), "m", {}, "needs every head"),
        (retrained, "new", {}, "no model named"),
        (retrained, "m", {"pool": "other"}, "pool"),
    ]
    for folder, name, options, cause in refusals:
        with pytest.raises(InputError, match=cause):
            service.publish(folder, name, canary=5, **options)
    assert len(model_of(service).versions) == 1


def test_a_failing_canary_is_withdrawn_without_the_signing_key(make_service, float_release, retrained):
    service = make_service()
    service.cli("publish", retrained, "--name", "m", "--unaudited", "--canary", "50")
    (service.folder / "publisher.pem").unlink()
    service.start("web")
    service.start("standin")
    sides = {1: {}, 2: {}}
    for subject in "abcdefghijklmnopqrst" * 2:
        token = service.token(subject=subject)
        job = service.submit(service.version, rows(1), key=token, wait=25).json()
        sides[job["version"]][subject] = token
        Direct(retrained if job["version"] == 2 else float_release).check(rows(1), job["results"])
    assert not sides[1].keys() & sides[2].keys()

    usual, unlucky = (next(iter(sides[number].values())) for number in (1, 2))
    for _ in range(30):
        service.submit(service.version, rows(1), key=usual, wait=25)
    failing = [[RAISE, *rows(1)[0][1:]]]
    until(lambda: service.submit(service.version, failing, key=unlucky, wait=25).json()["version"] == 1)
    (problem,) = service.cli("status", "--json")["problems"]
    assert 'Version 2 of "m" was withdrawn as a canary: it failed' in problem
    assert service.cli("models", "rollback", "m").startswith("Version 1 is still current")


def test_only_a_canary_that_fails_far_more_is_condemned():
    random = np.random.default_rng(0)

    def ever_condemned(usual, canary):
        failures = random.binomial([95, 5], [usual, canary], (300, 2)).cumsum(0).tolist()
        counts = [(a, 95 * step - a, b, 5 * step - b) for step, (a, b) in enumerate(failures, 1)]
        return any(canaries.fault((0, 0, 0, 0), each) for each in counts)

    assert not any(ever_condemned(rate, rate) for rate in (0.001, 0.02, 0.3, 0.9) for _ in range(20))
    assert all(ever_condemned(*rates) for rates in [(0, 0.04), (0.02, 0.15), (0.6, 1)] for _ in range(20))
