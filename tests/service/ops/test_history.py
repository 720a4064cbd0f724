import bisect

import numpy as np
import pytest

from cutlayer.app.console.charts import Charts
from cutlayer.service.ops import histograms, history, request_counts
from cutlayer.service.ops.history import History, Sample, periods
from tests.support.queue import new, run_to_end
from tests.support.service import until

NO_SUBMISSIONS = [0] * (len(request_counts.BOUNDS) + 1)


def sample(succeeded, unfinished=0):
    return Sample(unfinished, succeeded, 0, NO_SUBMISSIONS, 0, 0, {"invalid": succeeded // 10})


def test_periods_keep_rates_and_peaks_and_span_neither_an_outage_nor_a_loss_of_counts():
    samples = [(at, sample(at * 5, unfinished=900 if at == 130 else 0)) for at in range(0, 600, 10)]
    samples += [(at, sample(at * 5)) for at in range(900, 1200, 10)]
    samples += [(at, sample((at - 1200) * 5)) for at in range(1200, 1500, 10)]
    found = list(periods(samples, 0, 60))
    assert {(period.succeeded, period.refusals["invalid"]) for period in found} == {(5, 0.5)}
    assert [period.most_unfinished for period in found].count(900) == 1
    assert sum(period.end - period.start for period in found) == 590 + 290 + 290

    throughput, _, depth, _ = Charts(found, 0, 1500).all()
    assert (throughput.value_ticks[0].label, throughput.lines[0].latest) == ("6", "5")
    assert throughput.lines[0].path.count("M") == 3
    assert depth.value_ticks[0].label == "1,000" and " 10.0" in depth.lines[0].path


@pytest.mark.parametrize("share", [0.5, 0.99])
def test_a_quantile_lies_in_the_bucket_of_the_true_one(share):
    times, bounds = np.random.default_rng(0).lognormal(-4, 1, 5000), request_counts.BOUNDS
    buckets = np.bincount(np.searchsorted(bounds, times), minlength=len(bounds) + 1).tolist()
    estimate = histograms.quantile(bounds, buckets, share)
    assert bisect.bisect_left(bounds, estimate) == bisect.bisect_left(bounds, np.quantile(times, share))


def test_processes_share_one_series_of_samples(make_service, monkeypatch):
    service = make_service()
    service.jobs.sweep()
    one, other = History(service.jobs), History(service.jobs)
    for each in (one, other, one):
        each.record()
    run_to_end(service.jobs, [new("a"), new("b")])
    service.jobs.submit([new("c")])
    other.read_new(service.redis)
    assert len(other.samples) == 1

    monkeypatch.setattr(history, "SAMPLE_SECONDS", 0.01)
    until(lambda: one.record() or other.read_new(service.redis) or len(other.samples) > 1)
    assert [(each.succeeded, each.unfinished) for _, each in other.samples] == [(0, 0), (2, 1)]
