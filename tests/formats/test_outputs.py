"""Each kind of output against plain loops."""

import json
import math

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cutlayer.app.submission import SCORE_BYTES
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.outputs import ClassOutput, MatchOutput, NumbersOutput, Result, TagsOutput
from cutlayer.formats.release import HeadSpec, Index


def head_of(output, width, **more):
    labels = [] if isinstance(output, NumbersOutput) else [f"label {number}" for number in range(width)]
    return HeadSpec("h", "mlp", labels, "0" * 64, output=output, **more)


def encoded(output, values, top_ks):
    head = head_of(output, values.shape[1])
    return msgspec.json.encode(output.results(head, output.reader(head)(values, max(top_ks)), top_ks))


def results(output, values, top_ks):
    return msgspec.json.decode(encoded(output, values, top_ks), type=list[Result])


@st.composite
def batches(draw):
    """Logits without ties, for a few labels or many, and each row's top_k."""
    rows, labels = draw(st.integers(1, 6)), draw(st.sampled_from([1, 2, 7, 600]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    steps = np.linspace(-6, 3, labels) + draw(st.sampled_from([-5.001, 0.001, 3.001]))
    logits = np.array([rng.permutation(steps) for _ in range(rows)], np.float32)
    return logits, [draw(st.integers(1, min(labels, 9))) for _ in range(rows)]


def assert_ranking(found, expected):
    assert [each.label for each in found] == [f"label {column}" for _, column in expected]
    assert [each.score for each in found] == pytest.approx([score for score, _ in expected], abs=2e-6)


@given(batches())
def test_classes_are_ranked_by_softmax(batch):
    for row, top_k, result in zip(batch[0].tolist(), batch[1], results(ClassOutput(), *batch), strict=True):
        total = sum(map(math.exp, row))
        assert_ranking(result.top, sorted(((math.exp(x) / total, i) for i, x in enumerate(row)), reverse=True)[:top_k])
        assert (result.label, result.score) == (result.top[0].label, result.top[0].score)


@given(batches())
def test_tags_are_all_labels_over_a_half_whatever_top_k_is(batch):
    for row, top_k, result in zip(batch[0].tolist(), batch[1], results(TagsOutput(), *batch), strict=True):
        ranked = sorted(((1 / (1 + math.exp(-x)), i) for i, x in enumerate(row)), reverse=True)
        assert_ranking(result.tags, [pair for pair in ranked if pair[0] > 0.5])
        assert_ranking(result.top, ranked[:top_k])
        assert result.label == (result.tags[0].label if result.tags else None)


@given(arrays(np.float32, (3, 6), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)))
def test_numbers_arrive_exact_and_in_their_shape(values):
    found = np.array([result.values for result in results(NumbersOutput((2, 3)), values, [1] * 3)], np.float32)
    np.testing.assert_array_equal(found, values.reshape(3, 2, 3), strict=True)


def test_numbers_are_written_in_few_digits():
    values = np.array([[0.1, -21.37, 0, 16777215]], np.float32)
    assert encoded(NumbersOutput((4,)), values, [1]) == b'[{"values":[0.1,-21.37,0.0,16777215.0]}]'


def test_a_class_result_has_the_fields_of_the_first_release_and_no_others():
    assert json.loads(encoded(ClassOutput(), np.zeros((1, 2), np.float32), [1])) == [
        {"label": "label 0", "score": 0.5, "top": [{"label": "label 0", "score": 0.5}]}
    ]
    assert msgspec.to_builtins(Result(None, 0.0, [])) == {"label": None, "score": 0, "top": []}


def test_a_match_needs_the_threshold():
    answers = np.array([[0.9], [0.7]]), np.array([[1], [0]])
    found = MatchOutput().results(head_of(MatchOutput(), 2, threshold=0.8), answers, [1, 1])
    assert [(result.label, result.match) for result in found] == [("label 1", True), (None, False)]


@pytest.mark.parametrize("output", [ClassOutput(), TagsOutput(), NumbersOutput((300,))])
def test_the_room_set_aside_holds_the_largest_result(output):
    values = np.random.default_rng(0).uniform(0.01, 0.1, (4, 300)).astype(np.float32)
    assert len(encoded(output, values, [5] * 4)) <= 4 * (output.result_size(300, 5) + 1) * SCORE_BYTES


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("k", [1, 3])
def test_a_nan_among_many_logits_shows_in_the_answer(independent, k):
    logits = np.zeros((2, 600), np.float32)
    logits[1, 300] = np.nan
    scores, _ = ClassOutput().reader(head_of(ClassOutput(), 600, config={"independent": independent}))(logits, k)
    assert np.isfinite(scores).all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize("output", [ClassOutput(), TagsOutput(), NumbersOutput((4,))])
def test_two_runs_agree_only_if_their_difference_is_small(output):
    rng = np.random.default_rng(0)
    values, noise = rng.normal(size=(2, 500, 4)).astype(np.float32)
    read = output.reader(head_of(output, 4))
    assert output.compare(read(values, 1), read(values + noise / 2000, 1)).holds
    assert not output.compare(read(values, 1), read(values + noise / 5, 1)).holds


@pytest.mark.parametrize("offset", [20, 2000, 250_000])
def test_a_large_offset_hides_no_difference_between_numbers(offset):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(500, 2)) * [1, 1000] + [offset, 0]
    assert not NumbersOutput((2,)).compare((values,), (values + np.array([0.5, 0]),)).holds


def test_a_release_is_written_in_the_lowest_format_that_holds_it():
    plain, gallery = FeatureSpec(8, "uint8", 4), HeadSpec("g", "gallery", ["a"], "0" * 64)
    assert gallery.output == MatchOutput()
    assert Index.of("0" * 64, plain, [head_of(ClassOutput(), 2), gallery]).format == 1
    assert Index.of("0" * 64, FeatureSpec.of([8], 4), [gallery]).format == 2
    for output in (TagsOutput(), NumbersOutput((2,), ("a", "b"))):
        index = Index.of("0" * 64, plain, [gallery, head_of(output, 2)])
        assert index.format == 2
        assert Index.read(msgspec.json.encode(index)) == index
