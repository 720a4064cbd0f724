import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from cutlayer.errors import InputError
from cutlayer.formats.features import FeatureSpec
from cutlayer.training.fit import contrastive, loops
from cutlayer.training.fit.targets import Targets
from cutlayer.training.models import bottlenecks
from cutlayer.training.options import Rule

SAMPLES = st.lists(
    st.tuples(st.lists(st.integers(0, 3), min_size=3, max_size=3), st.integers(0, 2)), min_size=2, max_size=24
)


def by_loops(samples):
    same, different = [], []
    for (a, label_a), (b, label_b) in itertools.combinations(samples, 2):
        (same if label_a == label_b else different).append(math.dist(a, b))
    features, labels = zip(*samples, strict=True)
    return torch.tensor(features).double(), torch.tensor(labels), same, different


def mean(values, empty):
    return sum(values) / len(values) if values else empty


@settings(derandomize=True, deadline=None)
@given(SAMPLES, st.floats(0.5, 4))
def test_the_loss_matches_plain_loops(samples, margin):
    features, labels, same, different = by_loops(samples)
    expected = mean([d**2 for d in same], 0) + mean([max(0, margin - d) ** 2 for d in different], 0)
    loss = contrastive.loss(features.requires_grad_(), labels, margin)
    assert loss.item() == pytest.approx(expected, abs=1e-4)
    loss.backward()
    assert features.grad.isfinite().all()


@settings(derandomize=True, deadline=None)
@given(SAMPLES)
def test_the_all_pairs_rule_matches_plain_loops(samples):
    features, labels, same, different = by_loops(samples)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contrastive, "_BLOCK", 50)
        shares = contrastive.shares(features, labels, Rule(margin=3, t1=1, t2=2))
    assert shares.same == pytest.approx(mean([d <= 1 for d in same], 1))
    assert shares.different == pytest.approx(mean([d >= 2 for d in different], 1))


def test_one_wrong_sample_in_many_breaks_only_the_literal_rule():
    labels = torch.arange(10_000) % 2
    features = labels[:, None].float()
    assert contrastive.check(torch.clone, features, labels, Rule(share=1)).hold(Rule(share=1))
    features[7] = 1 - features[7]
    assert not contrastive.check(torch.clone, features, labels, Rule(share=1)).hold(Rule(share=1))
    assert contrastive.check(torch.clone, features, labels, Rule()).hold(Rule())


@pytest.mark.parametrize("size", [(1, 8), (3, 2), (64, 2), (4, 256), (4, None)])
def test_each_loop_ends_by_its_rule_at_any_size(size):
    torch.manual_seed(0)
    features = FeatureSpec(size[0], "uint8" if size[1] else "float32", size[1])
    ids = torch.arange(300) % 3
    embeddings = torch.eye(3)[ids] + 0.01 * torch.randn(300, 3)
    bottleneck = bottlenecks.Projection(
        nn.Linear(3, features.dim), features, 1 / max(1, 0.9 * bottlenecks.reach(features, 3))
    )
    rule = Rule(share=1)
    outcome = loops.fit_bottleneck(bottleneck, embeddings, Targets(ids[:, None], [3]), rule, rate=0.02)
    sent = loops.send(bottleneck, embeddings)
    distances, same = torch.cdist(sent.double(), sent.double()) * bottleneck.step, ids[:, None] == ids
    assert outcome.ended_by == "rule"
    assert distances[same].max() <= rule.t1 < rule.t2 <= distances[~same].min()
    head, outcome = loops.fit_head(sent, features, Targets(ids[:, None], [3]), rule.t3)
    assert outcome.ended_by == "rule"
    assert nn.functional.cross_entropy(head(sent), ids) <= rule.t3


def test_each_loop_ends_by_its_budget_when_the_labels_are_noise():
    torch.manual_seed(0)
    features, ids, embeddings = FeatureSpec(2, "uint8", 2), torch.arange(200) % 2, torch.randn(200, 3)
    bottleneck = bottlenecks.Projection(nn.Linear(3, 2), features, 1.0)
    assert loops.fit_bottleneck(bottleneck, embeddings, Targets(ids[:, None], [2]), Rule(), 0.01).ended_by == "budget"
    assert (
        loops.fit_head(loops.send(bottleneck, embeddings), features, Targets(ids[:, None], [2]), 0.02)[1].ended_by
        == "budget"
    )


@pytest.mark.parametrize(
    ("classes", "size"), [([2], (1, 2)), ([3], (1, 3)), ([4], (2, 2)), ([10], (4, 2)), ([4, 2], (3, 2))]
)
def test_the_smallest_code_numbers_every_class(classes, size):
    features = bottlenecks.smallest(classes)
    assert (features.dim, features.levels) == size
    bottleneck = bottlenecks.ClassCode(nn.Identity(), classes, features, 1.0)
    scores = torch.stack([torch.cat(hot) for hot in itertools.product(*map(torch.eye, classes))])
    assert len(bottleneck(scores).unique(dim=0)) == math.prod(classes)


@pytest.mark.parametrize("values", [{"t1": 0.8}, {"t2": 2}, {"share": 0}, {"t3": -1}, {"margin": math.nan}])
def test_a_rule_that_cannot_hold_is_refused(values):
    with pytest.raises(InputError, match="rule"):
        Rule(**values)
