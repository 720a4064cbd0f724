"""Makes scores honest, on held-out samples: of the answers scored 0.8, about 80% should be right.

Short features cannot say how doubtful a sample is, so there are two kinds of score. The device works out its own, for
each sample, and keeps it. The head gives the best that the features allow, which is what HTTP and webhooks carry.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from cutlayer.formats.features import Array
from cutlayer.formats.outputs.score_correction import Correction, log_odds
from cutlayer.heads.modules import Mlp
from cutlayer.training.fit.targets import Targets
from cutlayer.training.models.scorer import Scorer
from cutlayer.training.tasks import priors

# Where validation samples are fewer, the test samples calibrate too. That changes no answer and no feature.
ENOUGH_SAMPLES = 200
# Each fitted number is pulled toward what is expected of it, which steadies the fit where samples are few. These are
# the standard deviations of that expectation, in logits.
_SCALE_SPREAD = 0.4
_RARITY_SPREAD = 0.5
_CLASS_SPREAD = 0.5
_WIDE_SPREAD = 3.0
# All but this share of real pictures must look at least this real, as a logit.
_DOUBTED_SHARE = 0.005
_REAL_LOGIT = 4.0


def fit_scorer(classifier: nn.Linear, embeddings: Tensor, truth: Targets, trained_on: Targets) -> Scorer:
    """The device's scores, from the classifier beside the encoder and the embeddings of held-out samples."""
    logits = classifier(embeddings).detach().split(truth.classes, 1)
    tasks = zip(logits, truth.ids.T, trained_on.oversampling(), strict=True)
    scales, offsets = zip(*(_fit_logits(*task) for task in tasks), strict=True)
    return Scorer(classifier, truth.classes, torch.cat(scales), torch.cat(offsets))


def _fit_logits(logits: Tensor, ids: Tensor, oversampling: Tensor) -> tuple[Tensor, Tensor]:
    """A factor and an offset for each class's logit, which make the true classes `ids` likeliest.

    The factor is shared, as in temperature scaling. The offsets mainly undo the oversampling of rare classes.
    """
    classes = logits.shape[1]
    rarity = oversampling.log()

    def scale_and_offsets(numbers: Tensor) -> tuple[Tensor, Tensor]:
        return numbers[0].exp(), numbers[2:] - (1 + numbers[1]) * rarity

    def loss(numbers: Tensor) -> Tensor:
        scale, offsets = scale_and_offsets(numbers)
        return F.cross_entropy(scale * logits + offsets, ids, reduction="sum")

    spreads = logits.new_tensor([_SCALE_SPREAD, _RARITY_SPREAD, *[_CLASS_SPREAD] * classes])
    scale, offsets = scale_and_offsets(priors.minimize(loss, spreads))
    return scale.expand(classes), offsets


def fit_correction(head: Mlp, features: Tensor, ids: Tensor, oversampling: Tensor) -> Correction:
    """The correction of a head's scores, from the features and true classes of samples that did not train it."""
    best = head(features).detach().softmax(1).max(1)
    answers, rarity = best.indices, oversampling.log()
    odds = best.values.new_tensor(log_odds(best.values.cpu().numpy()))
    # As in Platt's method, one imagined error keeps faultless samples from giving scores of 1.
    right = ((answers == ids) * len(ids) + 1) / (len(ids) + 2)

    def slope_and_offsets(numbers: Tensor) -> tuple[Tensor, Tensor]:
        return F.softplus(numbers[0] - 1), numbers[1] + numbers[3:] - (1 + numbers[2]) * rarity

    def loss(numbers: Tensor) -> Tensor:
        slope, offsets = slope_and_offsets(numbers)
        return F.binary_cross_entropy_with_logits(slope * odds + offsets[answers], right, reduction="sum")

    spreads = odds.new_tensor([_WIDE_SPREAD] * 3 + [2 * _CLASS_SPREAD] * len(rarity))
    slope, offsets = slope_and_offsets(priors.minimize(loss, spreads))
    return Correction(round(slope.item(), 4), [round(offset, 4) for offset in offsets.tolist()])


def warn_of_few_samples(count: int) -> list[str]:
    """A note for the user, if scores that were calibrated on this many samples may be far off."""
    # Twice the standard error of an accuracy of 80%.
    error = 0.8 / math.sqrt(count)
    if error < 0.1:
        return []
    return [f"Only {count} held-out samples calibrate the scores, so those may be off by {100 * error:.0f} points."]


def empty_pictures(count: int = 96) -> list[Array]:
    """Pictures of nothing, as from a covered lens or a broken camera: one colour, with more or less noise."""
    rng = np.random.default_rng(0)
    pictures = []
    for index in range(count):
        # A third are grey, and those run from black to white.
        colour = rng.uniform(0, 255, 3) if index % 3 else np.full(3, 255 * index / (count - 3))
        noise = rng.normal(size=(64, 64, 3)) * (0, 0, 4, 60)[index % 4]
        pictures.append((colour + noise).clip(0, 255).astype(np.uint8))
    return pictures


def fit_realness(real: Tensor, empty: Tensor) -> nn.Linear:
    """A logit that is high for the embeddings of real pictures, and low for those of empty ones.

    No validation sample is empty, so nothing else would stop a classifier from being sure of one.
    """
    x = torch.cat([real[:: math.ceil(len(real) / 4000)], empty]).cpu().numpy()
    is_real = np.arange(len(x)) < len(x) - len(empty)
    scale = float(x.std()) or 1.0
    fitted = LogisticRegression(C=10, class_weight="balanced", max_iter=500).fit(x / scale, is_real)
    realness = nn.Linear(x.shape[1], 1)
    with torch.no_grad():
        realness.weight.copy_(torch.tensor(fitted.coef_ / scale))
        realness.bias.copy_(torch.tensor(fitted.intercept_))
        # Where empty pictures are a class of the task, this shift leaves their scores as they are.
        lowest = realness(real.cpu()).quantile(_DOUBTED_SHARE)
        realness.bias.add_((_REAL_LOGIT - lowest).relu())
    return realness.to(real.device)
