import numpy as np
import pytest
import torch

from cutlayer.errors import ServiceError
from cutlayer.training import package
from tests.support.releases import rows
from tests.support.service import until


def send(service, job, labels, key=None, **fields):
    return service.call("POST", f"/v1/jobs/{job['id']}/feedback", key, json={"labels": labels, **fields})


def test_compare_shows_the_accuracy_and_the_drift_of_what_was_served(live, coded_release):
    folder, x, labels = coded_release
    for name, chosen in (("steady", slice(256)), ("drifting", np.flatnonzero(labels == "red")[:150])):
        live.publish(folder, name)
        job = live.client().model(name).submit(x[chosen]).wait()
        truth = labels[chosen].copy()
        truth[:30] = "mauve"
        right = sum(result.label == label for result, label in zip(job.results, truth, strict=True))
        job.feedback(["mauve"] * len(truth))
        assert job.feedback(truth).right == right

        (found,) = until(lambda name=name: [e for e in live.cli("models", "compare", name, "--json") if e["jobs"]])
        assert (found["answers"], found["grade"]["value"]) == (len(truth), pytest.approx(right / len(truth)))
        assert (found["label_drift"]["moved"] > found["label_drift"]["by_chance"]) == (name == "drifting")
    assert f"{right / len(truth):.1%} right" in live.cli("models", "compare", "drifting")


def test_feedback_must_fit_its_job_and_come_from_its_caller(live):
    token = live.token(subject="one")
    job = live.submit(live.version, rows(2), key=token, wait=25).json()
    label = job["results"][0]["label"]
    assert send(live, job, [label, None], token).json() == {"head": "default", "answers": 1, "right": 1}
    assert send(live, job, [label, None], live.token(subject="two")).status == 404
    assert send(live, job, [label, None], live.new_key()[0]).status == 404
    for labels in ([label], label, [label, 0.5], [label, [label]], [label, True]):
        assert send(live, job, labels).status == 422

    both = live.submit(live.version, rows(1), wait=25, heads=["default", "other: head"]).json()
    label = both["results"][0]["heads"]["other: head"]["label"]
    assert send(live, both, [label]).status == 422
    assert send(live, both, [label], head="other: head").json()["right"] == 1


def test_tags_are_right_only_all_together_and_numbers_have_an_error(live, tmp_path):
    x, options = torch.tensor([[2.0, -2.0], [2.0, 2.0]]), {"tags": {"labels": ["a", "b"]}, "numbers": {}}
    jobs = {}
    for output, more in options.items():
        package(torch.nn.Flatten(), torch.nn.Flatten(), example=x, output=output, out=tmp_path / output, **more)
        live.publish(tmp_path / output, f"feedback-{output}")
        jobs[output] = live.client().model(f"feedback-{output}").submit(x.numpy()).wait()
    assert jobs["tags"].feedback([["a"], ["b"]]).right == 1
    with pytest.raises(ServiceError, match="needs a list of 2 numbers"):
        jobs["numbers"].feedback([1, 2])
    for unusable in (float("nan"), 1e200):
        with pytest.raises(ServiceError, match="Item 1 of labels must hold only finite numbers"):
            jobs["numbers"].feedback([[1, 2], [unusable, 2]])
    jobs["numbers"].feedback(x.numpy() + np.array([[1, 1], [2, -4]]))
    (found,) = live.cli("models", "compare", "feedback-numbers", "--json")
    assert (found["measure"], found["grade"]["value"]) == ("error", 2)
