"""The first nodes of a sound extractor's graph. Training runs the same nodes, so it hears what a phone hears.

ONNX has an STFT operator, but builds for phones often leave it out. Here the transform is a convolution.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput
from cutlayer.training.export.graph_nodes import Nodes

OUTPUT = "spectrogram"
BANDS = 40
# A spectrogram's values run from 0, at this far under its loudest, to 1.
DECIBELS = 60
_WINDOW_SECONDS = 0.032
_HOP_SECONDS = 0.01
_MOST_FRAMES = 200
# A microphone's constant offset spreads up to this pitch.
_LOWEST_PITCH = 50


class SoundNodes(Nodes):
    """The nodes between `x`, which holds clips of `spec`, and a tensor with the name `output`."""

    def __init__(self, output: str, spec: AudioInput) -> None:
        super().__init__(output)
        self._output, self._length = output, spec.length

    def number(self, value: Any) -> str:
        return self.constant(value, np.float32)

    def waves(self, window: Array, size: int) -> list[str]:
        """The cosine and the sine filters of a Fourier transform of `size` steps, under a window.

        The runtime works them out once, as it loads. Stored, they would be most of a bundle.
        """
        speeds = 2 * np.pi * np.fft.rfftfreq(size)[:, None, None]
        angles = self.add("Mul", self.number(speeds), self.number(np.arange(len(window))))
        return [self.add("Mul", self.add(wave, angles), self.number(window)) for wave in ("Cos", "Sin")]

    def power(self, sound: str, waves: list[str], hop: int, pads: list[int]) -> str:
        """The power of each pitch in each frame, as [rows, pitches, frames]. `pads` are zeros before and after."""
        channel = self.add("Unsqueeze", sound, self.constant([1]))
        parts = [self.add("Conv", channel, filters, strides=[hop], pads=pads) for filters in waves]
        return self.add("Add", *(self.add("Mul", part, part) for part in parts))

    def sound_length(self) -> str:
        """How many samples of each clip come before its padding, as [rows, 1]."""
        counts = self._steps(1, 1, self._length)
        return self.add(
            "ReduceMax", self.add("Mul", self.add("Sign", self.add("Abs", "x")), counts), self.constant([1])
        )

    def are_within(self, limit: str, first: int, step: int, count: int) -> str:
        """For each of `count` evenly spaced numbers, 1 if it is at most `limit` and otherwise 0."""
        return self.add("Cast", self.add("LessOrEqual", self._steps(first, step, count), limit), to=TensorProto.FLOAT)

    def front(self, result: str, shape: Sequence[int]) -> onnx.ModelProto:
        """The graph that gives `result`, which has this shape for each row."""
        return self.model(
            helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", self._length]),
            result,
            helper.make_tensor_value_info(self._output, TensorProto.FLOAT, ["rows", *shape]),
        )

    def _steps(self, first: int, step: int, count: int) -> str:
        return self.add("Range", self.number(first), self.number(first + step * count), self.number(step))


@dataclass(frozen=True)
class LogMel:
    """The log-mel spectrogram for one input. It is relative to its own peak, so a recording's volume does not count."""

    spec: AudioInput

    @property
    def window(self) -> int:
        return 2 * round(self.spec.rate * _WINDOW_SECONDS / 2)

    @property
    def hop(self) -> int:
        return round(self.spec.rate * _HOP_SECONDS)

    @property
    def pooling(self) -> int:
        """How many frames of a long clip are averaged into one."""
        return math.ceil((self.spec.length // self.hop + 1) / _MOST_FRAMES)

    @property
    def shape(self) -> tuple[int, int]:
        return BANDS, (self.spec.length // self.hop + 1) // self.pooling

    def filters(self) -> Array:
        """Triangles that are evenly spaced on the mel scale, as [bands, pitches of the Fourier transform]."""
        pitches = np.log1p(np.fft.rfftfreq(self.window, 1 / self.spec.rate) / 700)
        ends = np.log1p(np.array([_LOWEST_PITCH, AudioInput.USABLE_BAND * self.spec.rate]) / 700)
        centres, step = np.linspace(ends[0], ends[1], BANDS + 2, retstep=True)
        return np.asarray((1 - np.abs(pitches - centres[1:-1, None]) / step).clip(min=0), np.float32)

    def front(self) -> onnx.ModelProto:
        """From float32 [rows, length] to [rows, bands, frames]."""
        nodes = SoundNodes(OUTPUT, self.spec)
        hann = np.sin(np.pi * np.arange(self.window) / self.window) ** 2
        power = nodes.power("x", nodes.waves(hann, self.window), self.hop, pads=[self.window // 2] * 2)
        bands = nodes.add("MatMul", nodes.number(self.filters()), power)
        if self.pooling > 1:
            bands = nodes.add("AveragePool", bands, kernel_shape=[self.pooling], strides=[self.pooling])
        peak = nodes.add("Add", nodes.add("ReduceMax", bands, nodes.constant([1, 2])), nodes.number(1e-20))
        floor = 10 ** (-DECIBELS / 10)
        above_floor = nodes.add("Div", nodes.add("Div", bands, peak), nodes.number(floor))
        logarithm = nodes.add("Log", nodes.add("Add", above_floor, nodes.number(1)))
        return nodes.front(nodes.add("Div", logarithm, nodes.number(-math.log(floor))), self.shape)
