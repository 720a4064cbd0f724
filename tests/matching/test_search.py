from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutlayer.formats.features import FeatureSpec
from cutlayer.matching import Entries, Gallery, Matcher, search
from tests.support.galleries import calibration

CODES = FeatureSpec(8, "uint8", 16)
MATCHES = st.sampled_from(["mean", "entry"])
quick = settings(derandomize=True, deadline=None, max_examples=30)


def unit(row):
    return row / np.linalg.norm(row)


def plain_scores(query, labels, rows, match):
    scores = {}
    for label in set(labels):
        own = [unit(row - 7.5) for row, other in zip(rows, labels, strict=True) if other == label]
        compared = [unit(sum(own))] if match == "mean" else own
        scores[label] = max((1 + unit(query - 7.5) @ vector) / 2 for vector in compared)
    return scores


def assert_as_plain_loops(matches, row, query, labels, rows, matcher):
    expected = plain_scores(query, labels, rows, matcher.calibration.match)
    k = matches.scores.shape[1]
    best = sorted(expected.values(), reverse=True)[:k]
    found = list(matches.labels[row, : len(best)])
    assert matches.scores[row] == pytest.approx(best + [0] * (k - len(best)), abs=1e-5)
    assert [expected[label] for label in found] == pytest.approx(best, abs=1e-5)
    assert len(set(found)) == len(best)
    assert list(matches.labels[row, len(best) :]) == [None] * (k - len(best))
    assert not matches.accepted[row, len(best) :].any()
    assert matches.thresholds[row] == matcher.calibration.threshold(Counter(Counter(labels).values()))


def draw(rng, count):
    return rng.integers(16, size=(count, 8), dtype=np.uint8)


@quick
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 3)), min_size=1, max_size=5), st.integers(1, 6), MATCHES)
def test_each_small_gallery_of_a_batch_answers_as_plain_loops_do(shapes, k, match):
    rng, matcher = np.random.default_rng(0), Matcher(CODES, calibration(match))
    held = [([f"label {i}" for i in rng.integers(8, size=size)], draw(rng, size)) for size, _ in shapes]
    counts = [count for _, count in shapes]
    queries = draw(rng, sum(counts))
    with pytest.MonkeyPatch.context() as patch:
        # Some galleries are then searched by themselves.
        patch.setattr("cutlayer.matching.matcher._MOST_PRODUCTS", 100)
        matches = matcher.search_each([Entries(labels, rows.tobytes()) for labels, rows in held], queries, counts, k)
    for row, gallery in enumerate(np.arange(len(held)).repeat(counts)):
        assert_as_plain_loops(matches, row, queries[row], *held[gallery], matcher)


@quick
@given(st.lists(st.integers(-40, 40), min_size=1, max_size=6), st.integers(1, 6), MATCHES)
def test_a_gallery_that_gains_and_loses_entries_answers_as_plain_loops_do(changes, k, match):
    rng, matcher = np.random.default_rng(0), Matcher(CODES, calibration(match))
    gallery, held, queries = Gallery(matcher), {}, draw(rng, 3)
    for step, change in enumerate(changes):
        if change >= 0:
            ids, labels = (
                list(range(100 * step, 100 * step + change)),
                rng.choice(list("abcdefghijkl"), change).tolist(),
            )
            gallery.add(ids, labels, rows := draw(rng, change))
            held |= dict(zip(ids, zip(labels, rows, strict=True), strict=True))
        else:
            gone = rng.permutation(list(held))[:-change].tolist()
            gallery.remove([*gone, 9999])
            held = {number: entry for number, entry in held.items() if number not in gone}
        labels, rows = [label for label, _ in held.values()], [row for _, row in held.values()]
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {"_BLOCK_PAIRS": 10, "_BLOCK_QUERIES": 2, "_FIRST_BLOCK": 2}.items():
                patch.setattr(search, name, value)
            matches = gallery.search(queries, k)
        assert len(gallery) == len(held)
        for row, query in enumerate(queries):
            assert_as_plain_loops(matches, row, query, labels, rows, matcher)
        own = [row for label, row in held.values() if label == "a"]
        verified = matcher.search_each([gallery.entries_of("a")], queries[:1], [1], 1)
        assert_as_plain_loops(verified, 0, queries[0], ["a"] * len(own), own, matcher)


@pytest.mark.parametrize("labels", [1, 30, 1000])
def test_random_strangers_are_accepted_at_the_same_rate_whatever_the_number_of_labels(labels):
    rng, gallery = np.random.default_rng(0), Gallery(Matcher(FeatureSpec(32, "float32"), calibration()))
    gallery.add(range(labels), list(map(str, range(labels))), rng.normal(size=(labels, 32)))
    assert gallery.search(rng.normal(size=(20_000, 32)), 1).accepted.mean() == pytest.approx(0.01, abs=0.0025)


@pytest.mark.parametrize("value", [0, 3e38])
def test_features_with_no_usable_direction_match_nothing(value):
    matcher, rows = Matcher(FeatureSpec(32, "float32"), calibration()), np.full((1, 32), value, np.float32)
    matches = matcher.search_each([Entries(["a"], rows.tobytes())], rows, [1], 1)
    assert np.isfinite(matches.scores).all() and not matches.accepted.any()
