"""What the first release stored still opens and answers. `make_fixtures.py` wrote the files, on commit 3f14c72."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cutlayer import verify_webhook
from cutlayer.training import add_entries, audit
from tests.support.network import Receiver
from tests.support.service import Service, until

FIXTURES = Path(__file__).with_name("format_1")
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
SAMPLES = EXPECTED["samples"]


def assert_answers(results, kind):
    expected = EXPECTED["answers"][kind]
    assert [result.label for result in results] == [answer["label"] for answer in expected]
    assert [result.score for result in results] == pytest.approx([answer["score"] for answer in expected], abs=1e-4)


@pytest.mark.parametrize("kind", ["mlp", "gallery", "exported"])
def test_a_stored_release_publishes_and_gives_the_answers_that_it_gave(live, kind):
    live.publish(FIXTURES / kind, f"stored-{kind}")
    assert_answers(list(live.client().model(f"stored-{kind}").predict_many(SAMPLES)), kind)


def test_stored_releases_can_be_audited_and_take_new_entries(tmp_path):
    product = np.arange(8).repeat(30)
    x = np.array(SAMPLES)[product] + np.random.default_rng(1).normal(0, 0.1, (len(product), 6))
    np.savez(tmp_path / "new.npz", x=x, product=product, size=np.where(product < 4, "small", "large"), tag=product + 10)

    classifier = shutil.copytree(FIXTURES / "mlp", tmp_path / "mlp")
    assert audit(classifier, tmp_path / "new.npz")["accuracy"] > 0.98
    gallery = shutil.copytree(FIXTURES / "gallery", tmp_path / "gallery")
    assert len(add_entries(gallery, tmp_path / "new.npz", label="tag").labels) == 16


def test_a_stored_backup_keeps_its_key_its_queued_job_and_its_pending_webhook(tmp_path):
    signing_key = shutil.copy(FIXTURES / "test-only-signing-key.pem", tmp_path)
    service = Service(tmp_path / "service", signing_key=signing_key)
    service.key, service.publisher = EXPECTED["key"], EXPECTED["publisher"]
    service.cli("restore", FIXTURES / "backup.tar")
    with service, Receiver(port=EXPECTED["webhook_port"]) as receiver:
        service.start("up")
        client = service.client()
        assert_answers(client.job(EXPECTED["queued_job"]).wait(60).results, "exported")
        assert_answers(client.job(EXPECTED["ended_job"]).results, "mlp")
        repeat = client.model("exported").submit(SAMPLES, idempotency_key="stored", reference="waiting")
        assert repeat.id == EXPECTED["queued_job"]

        delivery = until(lambda: receiver.received)[0]
        event = verify_webhook(delivery.body, delivery.headers, EXPECTED["webhook_secret"])
        assert event["data"]["id"] == EXPECTED["ended_job"]
        assert event["data"]["results"] == EXPECTED["answers"]["mlp"]

        until(lambda: not service.redis.keys("cl:job:*"))
        assert_answers(client.job(EXPECTED["ended_job"]).results, "mlp")
        assert {EXPECTED["ended_job"], EXPECTED["queued_job"]} <= {job.id for job in client.jobs(status="succeeded")}

        # Promoting checks the stored record against its stored signature.
        assert service.cli("models", "promote", "gallery", 1, "--json")["version"] == 1
        assert_answers(list(client.model("gallery").predict_many(SAMPLES)), "gallery")
