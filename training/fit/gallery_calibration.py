"""Measures how often strangers and owners reach each score, on classes that did not train the extractor.

Most false matches come from a few pairs of classes that resemble each other. So the evidence is counted in classes and
not in samples, and intervals come from resampling the classes.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from cutlayer.errors import InputError
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.matching import search
from cutlayer.matching.search import Match
from cutlayer.matching.thresholds import Calibration, Curve, Rates
from cutlayer.training.fit.gallery_trials import MOST_CLASSES, Trial, Trials

FEWEST_CLASSES = 3
# From 0.5 to 0.99999. They lie closest where thresholds usually are.
SCORES = special.expit(2 * np.expm1(np.linspace(0, 1.9, 48))).round(7)
_ENTRIES = (1, 2, 5, 10, 30)
_RESAMPLES = 300
# The chance that is left on each side of an interval.
_RISK = 0.025
# The shape of the strangers' highest scores is fitted to about so many pairs of classes, and at most this share.
_TAIL_PAIRS = (3, 10, 30, 100)
_WIDEST_TAIL = 0.25
# Means are faster to search, and do not favour labels with many entries, so nearest entries must gain this much.
_WORTHWHILE_GAIN = 0.01


class TooFewClasses(InputError):
    """No error rate can be measured."""


class Samples(NamedTuple):
    """Rows of features with their classes, their units (see `Trials`), and whether their class was trained on."""

    rows: Array
    ids: Array
    units: Array
    is_trained: Array


def calibrate(samples: Samples, features: FeatureSpec, false_accepts: float) -> Calibration:
    """Only classes that were not trained on are strangers or owners. The others serve as labels."""
    rows, trials = samples.rows, Trials(samples.ids, np.where(samples.is_trained, -1, samples.units))
    if trials.classes < FEWEST_CLASSES:
        raise TooFewClasses(
            f"A threshold is measured on labels that did not train the extractor. That takes {FEWEST_CLASSES} or more "
            f"with two different samples each, and there are {trials.classes}. Give data with more labels, or "
            "enrol with --false-accepts 1 for a gallery that always answers."
        )
    match = _best_match(trials, rows, features)
    curves = []
    for entries in sorted({min(entries, trials.most_entries) for entries in _ENTRIES}):
        drawn = list(trials.run(rows, features, match, entries))
        strangers = _strangers(drawn, trials.classes)
        if samples.is_trained.any():
            # An extractor may pull new classes toward those that it knows, and those may be enrolled too.
            trained = _against_trained(samples, features, match, entries, drawn[0])
            strangers = np.maximum(strangers, trained)
        curves.append(Curve(entries, _rates(*strangers), _rates(*_owners(drawn, trials.classes))))
    return Calibration(1, false_accepts, match, trials.classes, SCORES.tolist(), curves)


def _best_match(trials: Trials, rows: Array, features: FeatureSpec) -> Match:
    """Means, unless a class's samples form several clusters, so that the nearest entry gets more right."""
    by_mean = trials.right(rows, features, "mean", _ENTRIES[-1]).mean()
    by_entry = trials.right(rows, features, "entry", _ENTRIES[-1]).mean()
    return "entry" if by_entry > by_mean + _WORTHWHILE_GAIN else "mean"


def _owners(drawn: list[Trial], classes: int) -> Array:
    """The measured rate and the ends of its interval, as [3, SCORES]. The strangers' rates are laid out likewise."""
    asking = np.concatenate([trial.classes for trial in drawn])
    scores = np.concatenate([trial.scores[np.arange(len(trial.classes)), trial.classes] for trial in drawn])
    shares = _shares_reaching(scores, asking, classes)
    # Half a class that never matches and half a class that always does, so that a few which agree prove nothing.
    imagined = np.zeros(len(SCORES)), np.ones(len(SCORES))
    weights = np.random.default_rng(0).gamma([*[1] * classes, 0.5, 0.5], size=(_RESAMPLES, classes + 2))
    resampled = weights @ np.vstack([shares, *imagined]) / weights.sum(axis=1, keepdims=True)
    return np.vstack([shares.mean(axis=0), np.quantile(resampled, [_RISK, 1 - _RISK], axis=0)])


def _strangers(drawn: list[Trial], classes: int) -> Array:
    """A large gallery needs rates too small to observe, so the interval's top also obeys two models of rare scores."""
    scores = np.concatenate([trial.scores for trial in drawn])
    asking = np.concatenate([trial.classes for trial in drawn])
    # A stranger's class and a label, as one number.
    pair = asking[:, None] * classes + np.arange(classes)
    is_stranger = asking[:, None] != np.arange(classes)
    scores, pair = scores[is_stranger].astype(float), pair[is_stranger]
    shares = _shares_reaching(scores, pair, classes**2)
    measured = shares.sum(axis=0) / (classes * (classes - 1))
    resampled = _resample_pairs(shares, classes)

    distinct_pairs = classes * (classes - 1) // 2
    # A tail that is fitted to few pairs sees look-alikes, and one that is fitted to many is steady. The highest counts.
    tails = np.minimum(_WIDEST_TAIL, np.array(_TAIL_PAIRS) / distinct_pairs)
    starts = {max(0, int(np.count_nonzero(measured >= tail)) - 1) for tail in tails}
    fitted = [_power_tail(scores, pair, classes, start, resampled[:, start]) for start in starts]
    high = np.quantile(np.max([resampled, *fitted], axis=0), 1 - _RISK, axis=0)
    high = np.maximum(high, _normal_bound(scores, distinct_pairs))
    return np.stack([measured, np.quantile(resampled, _RISK, axis=0), high])


def _against_trained(samples: Samples, features: FeatureSpec, match: Match, entries: int, trial: Trial) -> Array:
    """The strangers' rates where the samples that asked in `trial` meet labels of classes that were trained on."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.unique(samples.ids[samples.is_trained]))[:MOST_CLASSES]
    enrolled = np.concatenate([rng.permutation(np.flatnonzero(samples.ids == label))[:entries] for label in labels])
    gallery = search.label_vectors(search.directions(samples.rows[enrolled], features), samples.ids[enrolled], match)
    scores = search.all_scores(search.directions(samples.rows[trial.samples], features), *gallery)
    shares = _shares_reaching(scores.ravel(), trial.classes.repeat(len(labels)), trial.scores.shape[1])
    resampled = rng.dirichlet(np.ones(len(shares)), _RESAMPLES) @ shares
    return np.vstack([shares.mean(axis=0), np.quantile(resampled, [_RISK, 1 - _RISK], axis=0)])


def _power_tail(scores: Array, pair: Array, classes: int, start: int, at_start: Array) -> Array:
    """For each resample, the rates above `SCORES[start]` if they fall as a power of the distance to a score of 1.

    That is how the volume around a point shrinks, in any number of dimensions. The power is Hill's estimate.
    """
    widest = 1 - SCORES[start]
    depths = np.log(widest / (1 - scores).clip(1 - SCORES[-1], widest))
    mean_depths = np.bincount(pair, depths, classes**2) / np.bincount(pair, minlength=classes**2).clip(1)
    power = at_start / _resample_pairs(mean_depths[:, None], classes)[:, 0].clip(1e-30)
    return np.asarray(at_start[:, None] * ((1 - SCORES) / widest).clip(max=1) ** power[:, None])


def _normal_bound(scores: Array, pairs: int) -> Array:
    """The rates if the scores' log odds were normal, and as widely spread as so few pairs of classes leave possible.

    Resampling cannot show a resemblance that none of a few classes happens to have, and this allows for one.
    """
    log_odds = special.logit(scores.clip(1 - SCORES[-1], SCORES[-1]))
    spread = max(log_odds.std(), 1e-6) * np.sqrt(pairs / stats.chi2.ppf(_RISK, pairs - 1))
    return np.asarray(stats.norm.sf(special.logit(SCORES), log_odds.mean(), spread))


def _resample_pairs(values: Array, classes: int) -> Array:
    """The mean of [classes * classes, n] values over the pairs of different classes, as [resamples, n].

    Each resample gives every class a random weight (the Bayesian bootstrap), and each call uses the same weights.
    """
    weights = np.random.default_rng(0).exponential(size=(_RESAMPLES, classes))
    by_label = (weights @ values.reshape(classes, -1)).reshape(_RESAMPLES, classes, -1)
    pair_weights = weights.sum(axis=1) ** 2 - np.square(weights).sum(axis=1)
    return np.asarray(np.einsum("rc,rcn->rn", weights, by_label) / pair_weights[:, None])


def _shares_reaching(scores: Array, groups: Array, count: int) -> Array:
    """The share of each group's scores that reach each of `SCORES`, as [groups, SCORES]."""
    width = len(SCORES) + 1
    cells = groups * width + np.searchsorted(SCORES, scores, side="right")
    reaching = np.bincount(cells, minlength=count * width).reshape(count, width)[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.asarray(reaching[:, 1:] / reaching[:, :1].clip(1))


def _rates(measured: Array, low: Array, high: Array) -> Rates:
    def rounded(values: Iterable[float]) -> list[float]:
        return [float(f"{value:.3g}") for value in values]

    return Rates(rounded(measured), rounded(np.minimum(low, measured)), rounded(np.maximum(high, measured)))
