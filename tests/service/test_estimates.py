import numpy as np
import pytest
from scipy import stats

from cutlayer.service import estimates


@pytest.mark.parametrize("units", [2, 3, 4, 6, 11, 100, 10_000])
def test_students_t_is_never_much_off_the_tables(units):
    assert estimates.students_t(units) == pytest.approx(stats.t.ppf(0.975, units - 1), rel=0.06)


def test_an_interval_is_wilsons():
    exact = stats.binomtest(17, 20).proportion_ci(method="wilson")
    found = estimates.proportion(17 / 20, 20)
    assert (found.low, found.high) == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize("labels", [2, 100])
def test_drift_is_found_where_it_is_and_rarely_elsewhere(labels):
    random, even = np.random.default_rng(0), np.full(labels, 1 / labels)
    tilted = even * np.where(np.arange(labels) % 2, 1.5, 0.5)

    def found(shares):
        before, after = (dict(enumerate(random.multinomial(*each))) for each in ((1000, even), (5000, shares)))
        return estimates.drift(before, after)

    assert sum(found(even).is_real for _ in range(100)) <= 4
    assert all(found(tilted).is_real for _ in range(20))
    assert found(tilted).moved == pytest.approx(0.25, abs=0.05)
