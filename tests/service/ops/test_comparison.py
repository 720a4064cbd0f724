"""`models compare`'s figures, against the truth that the feedback was drawn from."""

import time

import numpy as np
import pytest
from sqlalchemy import delete

from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.statement import Signed
from cutlayer.formats.tally import Tally
from cutlayer.service.ledger import feedback, version_counts
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ops import comparison
from cutlayer.service.queue.records import Job
from cutlayer.service.registry.models import Canary, Model, Version

NOW = int(time.time() * 1000)
VERSIONS = [
    Version(number, "r", "e", FeatureSpec(1, "float32"), {"h": 2}, "pass", 0, 2 - number, Signed(b"", []))
    for number in (1, 2)
]
MODEL = Model(1, "m", "default", [], VERSIONS, Canary(2, 50, (0, 0, 0, 0)))


def job(name, version=1, subject=None, **fields):
    return Job(1, str(name), "succeeded", "k", "m", version, "h", "e", subject=subject, **{"created": NOW, **fields})


@pytest.fixture
def connection(tmp_path):
    ledger = Ledger.in_file(tmp_path / "ledger")
    with ledger.write() as opened:
        yield opened
    ledger.close()


def verdicts(connection, accuracies, trials):
    """The canary's verdict in each trial, from 2,000 answers shared between the two versions."""
    random, found = np.random.default_rng(0), []
    for _ in range(trials):
        for version, accuracy in enumerate(accuracies, 1):
            feedback.record(connection, job(version, version), "h", (random.random(1000) < accuracy).tolist())
        found.append(comparison.compare(connection, MODEL, {})[1].verdict)
    return found


def test_a_head_that_is_five_points_worse_is_told_and_an_equal_one_is_not(connection):
    worse = verdicts(connection, (0.9, 0.85), 100)
    assert worse.count("worse") >= 88
    assert "better" not in worse
    assert verdicts(connection, (0.9, 0.9), 100).count("cannot tell") >= 90


@pytest.mark.parametrize("measure", ["accuracy", "error"])
def test_the_interval_holds_when_a_few_people_give_all_the_answers(connection, measure):
    random, held = np.random.default_rng(0), 0
    for _ in range(100):
        connection.execute(delete(feedback.feedback))
        for person, accuracy in enumerate(random.beta(4, 1, 12)):
            feedback.record(connection, job(person, subject=str(person)), "h", (random.random(80) < accuracy).tolist())
        mean = feedback.mean_grade(connection, "m", 1, "h", 0, measure).mean
        held += mean.low <= 0.8 <= mean.high
    assert held >= 89


def test_counts_add_up_expire_and_give_the_latency(ledger):
    times = np.random.default_rng(0).lognormal(4, 1, 2000).round().astype(int)
    results = b'[{"label":"a\\u0000","score":0.95,"top":[]},{"label":"b","score":0.5,"top":[]}]'
    jobs = [job(at, ended=NOW + int(taken), results=results) for at, taken in enumerate(times)]
    with ledger.write() as connection:
        version_counts.add(connection, jobs[:500])
        version_counts.add(connection, jobs[500:])
        feedback.record(connection, jobs[0], "h", [1, 0])
        measures = version_counts.read(connection, "m", NOW)[1, "h"]
        standing = comparison.compare(connection, MODEL, {})[0]
        for table in (version_counts, feedback):
            table.expire(connection, NOW + 92 * version_counts.DAY_MILLISECONDS)
        later = comparison.compare(connection, MODEL, {})[0]
    assert (measures["label"], measures["score"]) == ({"a\0": 2000, "b": 2000}, {"9": 2000, "5": 2000})
    assert [standing.median_ms, standing.p99_ms] == pytest.approx(np.quantile(times, [0.5, 0.99]), rel=0.06)
    assert (standing.jobs, standing.answers, later.jobs, later.answers) == (2000, 2, 0, 0)


def test_a_very_long_label_has_not_drifted_from_itself(connection):
    label = "a long description " * 20
    version_counts.add(connection, [job(1, ended=NOW, results=f'[{{"label": "{label}", "score": 1}}]'.encode())])
    assert comparison.compare(connection, MODEL, {(1, "h"): Tally({label: 100})})[0].label_drift.moved == 0
