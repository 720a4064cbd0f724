"""The stated error rates, against those of classes that the calibration never saw."""

from collections import Counter

import numpy as np
import pytest

from cutlayer.formats.features import FeatureSpec
from cutlayer.heads import served
from cutlayer.matching import Gallery, Matcher
from cutlayer.training.fit import gallery_errors
from cutlayer.training.fit.gallery_calibration import Samples, TooFewClasses, calibrate
from cutlayer.training.fit.gallery_entries import Enrolled

FLOATS, BITS = FeatureSpec(32, "float32"), FeatureSpec(32, "uint8", 2)


def people(rng, count, each, noise=0.6, features=FLOATS):
    """As [people, samples, dim]. People come in 30 families that look alike, and some are harder than others."""
    families = np.random.default_rng(0).normal(size=(30, 32))
    centres = 0.6 * families[rng.integers(30, size=count)] + 0.8 * rng.normal(size=(count, 32))
    rows = centres[:, None] + noise * rng.uniform(0.6, 1.4, (count, 1, 1)) * rng.normal(size=(count, each, 32))
    return (rows > 0 if features.levels else rows).astype(features.dtype)


def calibrated(rows, features=FLOATS, units=None, trained=0, false_accepts=0.01):
    ids = np.arange(len(rows)).repeat(rows.shape[1])
    units = np.arange(len(ids)) if units is None else units
    return calibrate(Samples(rows.reshape(len(ids), -1), ids, units, ids < trained), features, false_accepts)


def accepted(matcher, owners, entries, strangers):
    """The shares of owners and of strangers that a gallery of `owners` accepts."""
    gallery, names = Gallery(matcher), np.arange(len(owners)).astype(str)
    gallery.add(range(len(owners) * entries), names.repeat(entries).tolist(), np.vstack(owners[:, :entries]))
    own = gallery.search(np.vstack(owners[:, entries:]), 1)
    is_right = own.labels[:, 0] == names.repeat(owners.shape[1] - entries)
    return np.mean(own.accepted[:, 0] & is_right), gallery.search(np.vstack(strangers), 1).accepted.mean()


@pytest.mark.parametrize("features", [FLOATS, BITS])
def test_new_people_meet_the_stated_rates_at_every_size(features):
    rng = np.random.default_rng(1)
    calibration = calibrated(people(rng, 150, 10, features=features), features)
    matcher, strangers = Matcher(features, calibration), people(rng, 2000, 1, features=features)
    for labels, entries in [(1, 1), (1, 5), (10, 3), (40, 5), (40, 25), (1000, 5)]:
        galleries = [people(rng, labels, entries + 5, features=features) for _ in range(max(1, 300 // labels))]
        owners_in, strangers_in = np.mean([accepted(matcher, each, entries, strangers) for each in galleries], axis=0)
        stated = gallery_errors.expected(calibration, {entries: labels})
        assert strangers_in <= 0.015
        assert stated.strangers_accepted.high == pytest.approx(0.01, rel=0.01)
        if entries < 10:
            assert owners_in == pytest.approx(stated.owners_accepted.measured, abs=0.06)
        if (labels, entries) == (1, 5):
            assert strangers_in > 0.004, "the threshold is not needlessly high"
            assert stated.strangers_accepted.low < strangers_in < stated.strangers_accepted.high
            assert stated.enough_classes


@pytest.mark.parametrize("classes", [3, 5, 10])
def test_a_few_classes_give_a_safe_threshold_and_are_said_to_be_too_few(classes):
    rng, rates, covered = np.random.default_rng(classes), [], []
    strangers = people(rng, 500, 1)
    for _ in range(12):
        calibration = calibrated(people(rng, classes, 3))
        found = [accepted(Matcher(FLOATS, calibration), people(rng, 10, 7), 2, strangers) for _ in range(10)]
        owners_in, strangers_in = np.mean(found, axis=0)
        stated = gallery_errors.expected(calibration, {2: 10})
        rates.append(strangers_in)
        covered.append(stated.owners_accepted.low - 0.01 <= owners_in <= stated.owners_accepted.high + 0.01)
        assert not stated.enough_classes
    assert np.mean(np.array(rates) <= 0.015) > 0.9
    assert np.mean(covered) > 0.8


def test_two_classes_give_no_threshold():
    with pytest.raises(TooFewClasses, match="3 or more"):
        calibrated(people(np.random.default_rng(0), 2, 5))


def test_near_copies_in_one_unit_do_not_flatter_the_owners_rate():
    rng = np.random.default_rng(0)
    sessions = people(rng, 100, 3, noise=1)
    rows = sessions.repeat(4, axis=1) + rng.normal(0, 0.01, (100, 12, 32))
    calibration = calibrated(rows, units=np.arange(1200) // 4)
    matcher = Matcher(FLOATS, calibration)
    owners_in = np.mean([accepted(matcher, people(rng, 1, 6, noise=1), 1, rows[:1])[0] for _ in range(300)])
    assert gallery_errors.expected(calibration, {1: 1}).owners_accepted.measured == pytest.approx(owners_in, abs=0.08)


def test_labels_of_trained_classes_that_attract_strangers_raise_the_threshold():
    rng = np.random.default_rng(0)
    known = people(rng, 10, 8, noise=0.1)

    def pulled(count, each):
        return people(rng, count, each) + 2 * known[rng.integers(10, size=(count, each)), 0]

    calibration = calibrated(np.concatenate([known, pulled(60, 8)]), trained=10)
    assert accepted(Matcher(FLOATS, calibration), known, 1, pulled(2000, 1))[1] <= 0.015


def test_codes_that_strangers_share_accept_nobody():
    features, rng = FeatureSpec(3, "uint8", 2), np.random.default_rng(0)
    rows = rng.integers(2, size=(40, 1, 3), dtype=np.uint8).repeat(4, axis=1)
    calibration = calibrated(rows, features)
    assert accepted(Matcher(features, calibration), rows[:1], 2, rows[1:]) == (0, 0)
    assert "accepts nobody" in str(gallery_errors.expected(calibration, {2: 1}))


@pytest.mark.parametrize(("clusters", "noise", "match"), [(1, 1.5, "mean"), (6, 0.3, "entry")])
def test_a_gallery_in_a_release_matches_as_a_live_one_by_mean_unless_classes_are_scattered(clusters, noise, match):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30, clusters, 32))[:, np.arange(24) % clusters] + noise * rng.normal(size=(30, 24, 32))
    calibration = calibrated(rows := rows.astype(np.float32))
    assert calibration.match == match

    labels, entries = rng.integers(12, size=60).astype(str), np.vstack(rows)[:60]
    head, weights = Enrolled(entries, labels, np.ones(60, bool)).head("gallery", FLOATS, calibration)
    scores, found = served.load(head, weights, FLOATS, "cpu")(rows[-1], 3)
    live = Gallery(Matcher(FLOATS, calibration))
    live.add(range(60), labels.tolist(), entries)
    matches = live.search(rows[-1], 3)
    np.testing.assert_allclose(scores, matches.scores, atol=1e-5)
    assert np.array(head.labels)[found].tolist() == matches.labels.tolist()
    assert head.threshold == matches.thresholds[0] == calibration.threshold(Counter(Counter(labels).values()))
