"""A gallery's calibration without any training."""

import msgspec
import numpy as np
from scipy import stats

from cutlayer.matching.thresholds import Calibration, Curve, Rates


def calibration(match="mean", false_accepts=0.01, dim=32):
    """That of features in which strangers point in random directions of `dim` dimensions, and owners always match."""
    scores = np.linspace(0.5, 0.999, 50)
    reaching = stats.beta.sf(scores, (dim - 1) / 2, (dim - 1) / 2).tolist()
    curve = Curve(5, Rates(reaching, reaching, reaching), Rates(*[[1.0] * len(scores)] * 3))
    return Calibration(1, false_accepts, match, 1000, scores.tolist(), [curve])


def gallery_config(**options):
    """What a gallery head's `config` needs for live galleries."""
    return {"calibration": msgspec.to_builtins(calibration(**options))}
