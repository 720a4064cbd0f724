"""Raw inputs as the audit uses them: as numbers for the reference attacker, and as the target of a reconstruction."""

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from cutlayer.formats.features import Array
from cutlayer.formats.inputs import ArrayInput, AudioInput, ImageInput, Input, TableInput, TextInput, WindowInput
from cutlayer.training.auditor import attackers, listening
from cutlayer.training.auditor.rebuilding.problem import standardize
from cutlayer.training.data.dataset import Dataset, layout
from cutlayer.training.export import spectrogram
from cutlayer.training.models import networks
from cutlayer.training.models.preprocessing import Preprocessor

_SIDE = 32
_STEPS = 512
_MOST_SIGNAL_VALUES = 1 << 15
_PAIRED_CHANNELS = 16
_BLOCK = 1000


def inputs(data: Dataset, index: Array) -> Array:
    """Images as [rows, channels, height, width], windows as [rows, channels, steps], and all else as [rows, values]."""
    spec = data.spec
    if isinstance(spec, TextInput):
        words = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), max_features=20_000, sublinear_tf=True)
        left, strengths, _ = randomized_svd(words.fit_transform(data.take(index)), 128, n_iter=2, random_state=0)
        return np.asarray(left * strengths, np.float32)
    x = arrays(data, index, _MOST_SIGNAL_VALUES)
    if isinstance(spec, TableInput):
        table = torch.tensor(x)
        return np.asarray(networks.adapter(spec, table)(table))
    return x


def arrangement(spec: Input) -> tuple[str, bool]:
    """Whether a sample is an "image", a "window" or a "vector", and whether the graph takes its channels first."""
    if isinstance(spec, ImageInput):
        return "image", False
    if isinstance(spec, WindowInput):
        return "window", False
    if isinstance(spec, AudioInput):
        # The audit sees a recording as its spectrogram, whose bands are the channels.
        return "window", True
    return layout(spec.shape) if isinstance(spec, ArrayInput) else ("vector", False)


def arrays(data: Dataset, index: Array, most_signal_values: int) -> Array:
    """Samples other than texts as floats, with channels first. Images and long windows are scaled down."""
    x, done = np.empty(0, np.float32), 0
    for (batch,) in Preprocessor(data.spec).batches(data.take(index)):
        small = _scale_down(data.spec, batch, most_signal_values)
        # Filled in place, because joining the batches afterwards would take twice the memory.
        if not done:
            x = np.empty((len(index), *small.shape[1:]), np.float32)
        x[done : done + len(small)] = small
        done += len(small)
    is_grey = x.ndim == 4 and (x == x[:, :1]).all()
    return x[:, :1].copy() if is_grey else x


def _scale_down(spec: Input, batch: Array, most_signal_values: int) -> Array:
    x = torch.tensor(listening.centred(batch) if isinstance(spec, AudioInput) else batch, dtype=torch.float32)
    looks, channels_first = arrangement(spec)
    if looks == "vector":
        return x.reshape(len(x), -1).numpy()
    if looks == "image" and x.ndim == 3:
        x = x[:, None]
    # The preprocessor has already put a photo's channels first.
    elif not channels_first and not isinstance(spec, ImageInput):
        x = x.movedim(-1, 1)
    longest = _SIDE if looks == "image" else min(_STEPS, most_signal_values / x.shape[1])
    scale = longest / max(x.shape[2:])
    if scale < 1:
        x = F.interpolate(x, [max(1, round(length * scale)) for length in x.shape[2:]], mode="area")
    return x.numpy()


def full_size(spec: Input) -> list[int]:
    """An image's height and width, a window's steps or a spectrogram's frames, as the graph takes it."""
    if isinstance(spec, ImageInput):
        return [spec.height, spec.width]
    if isinstance(spec, WindowInput):
        return [spec.length]
    if isinstance(spec, AudioInput):
        return [spectrogram.LogMel(spec).shape[1]]
    assert isinstance(spec, ArrayInput)
    looks, channels_first = layout(spec.shape)
    if looks == "image" and len(spec.shape) == 2:
        return spec.shape
    return spec.shape[1:] if channels_first else spec.shape[:-1]


def graph_input(spec: Input, x: Tensor) -> Tensor:
    """Images or windows of full size, from the arrangement that `arrays` gives to the one that the graph takes."""
    if not arrangement(spec)[1]:
        x = x.movedim(1, -1)
    # A grey image has lost its equal channels.
    if isinstance(spec, ImageInput):
        return x.expand(-1, -1, -1, 3)
    if isinstance(spec, ArrayInput):
        return x.reshape(-1, *spec.shape) if len(spec.shape) == 2 else x.expand(-1, *spec.shape)
    return x


def view(x: Array) -> Array:
    """What the reference attacker gets, from the result of `inputs`. That may be large, so it is overwritten."""
    if x.ndim == 4:
        centred = x.reshape(len(x), -1) - x.mean(axis=0).ravel()
        return attackers.compress(centred / (centred.std() or 1), 64)
    if x.ndim == 3:
        spread = x[:: 1 + len(x) // _BLOCK].std(axis=(0, 2))[:, None] + 1e-20
        x = np.vstack([_window_statistics(x[start : start + _BLOCK], spread) for start in range(0, len(x), _BLOCK)])
    x = standardize(x, copy=False)
    return attackers.compress(x, 256) if x.shape[1] > 512 else x


def _window_statistics(x: Array, spread: Array) -> Array:
    """A window starts at any phase, so its spectrum, levels and correlations say more than its steps do."""
    spectrum = np.abs(np.fft.rfft(x / spread))
    edges = np.unique(np.geomspace(1, spectrum.shape[2], 14).astype(int) - 1)
    bands = np.log1p(np.add.reduceat(spectrum, edges, axis=2))
    levels = np.quantile(x, [0, 0.1, 0.5, 0.9, 1], axis=2).transpose(1, 2, 0)
    paired = x[:, :_PAIRED_CHANNELS]
    paired = (paired - paired.mean(axis=2, keepdims=True)) / (paired.std(axis=2, keepdims=True) + 1e-9)
    correlations = (paired @ paired.transpose(0, 2, 1))[:, *np.triu_indices(paired.shape[1], 1)]
    return np.hstack([part.reshape(len(x), -1) for part in (bands, levels, x.mean(axis=2), correlations)])
