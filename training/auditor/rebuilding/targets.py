"""What an attacker tries to rebuild: each sample as a row of numbers, whose squared errors can be added up."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
import tokenizers

from cutlayer.device.inputs.feeds import Feeder
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput, TableInput, TextInput, WindowInput
from cutlayer.training.auditor import raw_inputs
from cutlayer.training.data.dataset import Dataset

_MOST_VALUES = 2048
_MOST_SIGNAL_VALUES = 4096
_MOST_CATEGORIES = 64
_FEWEST_TEXTS = 3
_MOST_DEVIATIONS = 4


@dataclass(frozen=True)
class Grid:
    """Pictures of `shape` [channels, height, width], or signals of `shape` [channels, steps], scaled down.

    If the signals are spectrograms, `sound` is the input that they were made from.
    """

    values: Array
    shape: tuple[int, ...]
    mean: Array
    scale: Array
    channels: list[str]
    sound: AudioInput | None = None

    @property
    def kind(self) -> Literal["picture", "signal"]:
        return "picture" if len(self.shape) == 3 else "signal"

    def restore(self, values: Array) -> Array:
        """Rows of values in the shape and the units of the input."""
        return np.asarray(values.reshape(-1, *self.shape) * self.scale + self.mean)


@dataclass(frozen=True)
class Tokens:
    """For each text, 1 for each of `tokens` that it holds and 0 for the others. Their order is not scored.

    `sequences` has each text's tokens in order, as indices into `tokens`. All other tokens share the next index.
    """

    values: Array
    tokens: list[str]
    sequences: list[list[int]]
    kind = "text"


@dataclass(frozen=True)
class Columns:
    """The columns of a table or a vector. `column` says which of `names` each value belongs to."""

    values: Array
    names: list[str]
    column: Array
    kind = "columns"


Target = Grid | Tokens | Columns


def read(bundle: Bundle, data: Dataset, index: Array, rng: np.random.Generator) -> Target:
    spec = data.spec
    if isinstance(spec, TextInput):
        return _tokens(bundle, data, index)
    if isinstance(spec, TableInput):
        return _table(spec, data, index)
    if raw_inputs.arrangement(spec)[0] == "vector":
        return _vector(data, index, rng)
    return _grid(data, index)


def _grid(data: Dataset, index: Array) -> Grid:
    x = raw_inputs.arrays(data, index, _MOST_SIGNAL_VALUES)
    sound = data.spec if isinstance(data.spec, AudioInput) else None
    # Colours share one unit, and so do pitches. A sensor's channels do not, so each is scaled to count alike.
    axes = tuple(range(x.ndim)) if x.ndim == 4 or sound else (0, 2)
    mean, scale = x.mean(axes, keepdims=True), x.std(axes, keepdims=True)
    scale[scale == 0] = 1
    channels = data.spec.channels if isinstance(data.spec, WindowInput) else [str(i + 1) for i in range(x.shape[1])]
    return Grid(((x - mean) / scale).reshape(len(x), -1), x.shape[1:], mean, scale, channels, sound)


def _tokens(bundle: Bundle, data: Dataset, index: Array) -> Tokens:
    assert bundle.tokenizer is not None
    to_ids = Feeder(data.spec, bundle.tokenizer).prepare
    in_order = [to_ids(text).tolist() for text in data.take(index)]
    texts = [set(text) for text in in_order]
    counts = Counter(token for text in texts for token in sorted(text))
    # No attacker can learn a token that is very rare, and one that every text holds says nothing.
    ids = [token for token, count in counts.most_common(_MOST_VALUES) if _FEWEST_TEXTS <= count < len(texts)]
    position = {token: i for i, token in enumerate(ids)}
    values = np.zeros((len(texts), len(ids)), np.float32)
    for row, text in zip(values, texts, strict=True):
        row[[position[token] for token in text if token in position]] = 1
    tokenizer = tokenizers.Tokenizer.from_str(bundle.tokenizer.decode())
    words = [tokenizer.decode([token], skip_special_tokens=False).strip() for token in ids]
    return Tokens(values, words, [[position.get(token, len(ids)) for token in text] for text in in_order])


def _table(spec: TableInput, data: Dataset, index: Array) -> Columns:
    x = np.concatenate([batch["x"] for batch in Feeder(spec).batches(data.take(index))])
    parts = {}
    for column, cells in zip(spec.columns[:_MOST_VALUES], x.T, strict=False):
        parts[column.name] = _numbers(cells) if column.categories is None else _categories(cells)
    return _columns(parts)


def _vector(data: Dataset, index: Array, rng: np.random.Generator) -> Columns:
    """Of a very long vector, a random choice of positions stands for the whole."""
    positions, parts = None, []
    for batch in Feeder(data.spec).batches(data.take(index)):
        flat = batch["x"].reshape(len(batch["x"]), -1)
        if positions is None:
            positions = np.sort(rng.permutation(flat.shape[1])[:_MOST_VALUES])
        parts.append(flat[:, positions])
    assert positions is not None
    x = np.concatenate(parts)
    return _columns({f"value {position + 1}": _numbers(cells) for position, cells in zip(positions, x.T, strict=True)})


def _numbers(cells: Array) -> Array:
    """One column of numbers. Far outliers are clipped, so that a few rows do not decide the score."""
    known = cells[np.isfinite(cells)].astype(np.float64)
    if not len(known):
        return np.zeros((len(cells), 1))
    reach = _MOST_DEVIATIONS * known.std()
    filled = np.where(np.isfinite(cells), cells, np.median(known))
    return np.asarray(filled.clip(known.mean() - reach, known.mean() + reach)[:, None])


def _categories(cells: Array) -> Array:
    values, counts = np.unique(cells, return_counts=True)
    commonest = values[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]]
    return np.asarray(cells[:, None] == commonest, np.float64)


def _columns(parts: dict[str, Array]) -> Columns:
    """Give every column the same variance, so that its unit does not matter."""
    scaled = []
    for part in parts.values():
        # A column that nearly always holds one value, such as a corner pixel, says little and counts for less.
        usual = np.unique(part if part.shape[1] == 1 else part.argmax(1), return_counts=True)[1].max()
        weight = min(1.0, 10 * (1 - usual / len(part)))
        variance = part.var(axis=0).sum() or 1.0
        scaled.append(((part - part.mean(axis=0)) * np.sqrt(weight / variance)).astype(np.float32))
    column = np.repeat(np.arange(len(scaled)), [part.shape[1] for part in scaled])
    return Columns(np.hstack(scaled), list(parts), column)
