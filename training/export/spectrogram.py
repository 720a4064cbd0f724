"""The first nodes of a sound extractor's graph. Training runs the same nodes, so it hears what a phone hears.

ONNX has an STFT operator, but builds for phones often leave it out. Here the transform is a convolution.
"""

import math
from dataclasses import dataclass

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
        nodes = Nodes(OUTPUT)

        def number(value: float) -> str:
            return nodes.constant(value, np.float32)

        power = nodes.add("MatMul", nodes.constant(self.filters(), np.float32), self._power(nodes))
        if self.pooling > 1:
            power = nodes.add("AveragePool", power, kernel_shape=[self.pooling], strides=[self.pooling])
        peak = nodes.add("Add", nodes.add("ReduceMax", power, nodes.constant([1, 2])), number(1e-20))
        floor = 10 ** (-DECIBELS / 10)
        above_floor = nodes.add("Div", nodes.add("Div", power, peak), number(floor))
        logarithm = nodes.add("Log", nodes.add("Add", above_floor, number(1)))
        return nodes.model(
            helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", self.spec.length]),
            nodes.add("Div", logarithm, number(-math.log(floor))),
            helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["rows", *self.shape]),
        )

    def _power(self, nodes: Nodes) -> str:
        """The power of each pitch in each frame of `x`."""
        steps = np.arange(self.window)
        speeds = 2 * np.pi * np.fft.rfftfreq(self.window)
        hann = nodes.constant(np.sin(np.pi * steps / self.window) ** 2, np.float32)
        # The runtime works the filters out once, as it loads. Stored, they would be most of the bundle.
        angles = nodes.add("Mul", nodes.constant(speeds[:, None, None], np.float32), nodes.constant(steps, np.float32))
        sound = nodes.add("Unsqueeze", "x", nodes.constant([1]))
        squares = []
        for wave in ("Cos", "Sin"):
            filters = nodes.add("Mul", nodes.add(wave, angles), hann)
            part = nodes.add(
                "Conv", sound, filters, kernel_shape=[self.window], strides=[self.hop], pads=[self.window // 2] * 2
            )
            squares.append(nodes.add("Mul", part, part))
        return nodes.add("Add", *squares)
