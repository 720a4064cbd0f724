"""Draws rebuilt samples beside the real ones, for the report's page."""

import base64
import io
from typing import Any

import numpy as np
import soundfile
from PIL import Image

from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput
from cutlayer.training.auditor import listening
from cutlayer.training.auditor.rebuilding.targets import Grid, Tokens
from cutlayer.training.auditor.reconstruction import Examples

_SIGNALS = 2
_TRACED_CHANNELS = 3
# A signal with more channels than this, such as a spectrogram, reads better as a picture.
_MOST_CHANNELS = 16
_TEXTS = 4
_SOUNDS = 3


def draw(examples: Examples) -> dict[str, Any] | None:
    """What the template shows. None for columns, whose figures say more than examples would."""
    target = examples.target
    rows = {"real": examples.inputs, "attack": examples.attack, "floor": examples.floor}
    if isinstance(target, Tokens):
        texts = [{name: _words(target, row[i]) for name, row in rows.items()} for i in range(_TEXTS)]
        return {"kind": "text", "texts": texts}
    if not isinstance(target, Grid):
        return None
    rows = {name: target.restore(row) for name, row in rows.items()}
    if target.sound:
        return {"kind": "sound", "sounds": {name: _sounds(target.sound, row[:_SOUNDS]) for name, row in rows.items()}}
    if target.kind == "signal" and target.shape[0] <= _MOST_CHANNELS:
        return {"kind": "signal", "traces": _traces(target, rows), "channels": len(target.channels)}
    low, high = rows["real"].min(), rows["real"].max()
    pictures = {name: [_png((x - low) / (high - low or 1)) for x in row] for name, row in rows.items()}
    return {"kind": "picture", "pictures": pictures}


def _words(target: Tokens, values: Array) -> list[str]:
    return sorted(target.tokens[i] for i in np.flatnonzero(values > 0.5))


def _png(x: Array) -> str:
    """A data URL for [channels, height, width] or [height, width] values from 0 to 1."""
    pixels = (255 * x.clip(0, 1)).astype(np.uint8).reshape(-1, *x.shape[-2:])
    image = Image.fromarray(pixels[:3].transpose(1, 2, 0) if len(pixels) >= 3 else pixels[0])
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _sounds(spec: AudioInput, spectrograms: Array) -> list[dict[str, str]]:
    """Data URLs for each spectrogram: a picture with the low pitches at its foot, and the sound."""
    examples = []
    for spectrogram, sound in zip(spectrograms, listening.sounds(spec, spectrograms), strict=True):
        buffer = io.BytesIO()
        soundfile.write(buffer, sound, spec.rate, format="WAV")
        url = f"data:audio/wav;base64,{base64.b64encode(buffer.getvalue()).decode()}"
        examples.append({"picture": _png(spectrogram[::-1]), "audio": url})
    return examples


def _traces(target: Grid, rows: dict[str, Array]) -> list[dict[str, Any]]:
    """One chart for each channel of each sample, in a box of 100 by 100.

    Each has its own scale. On a shared one, small movements flatten out and every guess looks right.
    """
    traces = []
    for sample in range(_SIGNALS):
        for channel, name in enumerate(target.channels[:_TRACED_CHANNELS]):
            lines = {line: row[sample, channel] for line, row in rows.items()}
            low, high = min(line.min() for line in lines.values()), max(line.max() for line in lines.values())
            points = {line: _points((values - low) / (high - low or 1)) for line, values in lines.items()}
            traces.append({"sample": sample + 1, "channel": name, "low": low, "high": high, "points": points})
    return traces


def _points(heights: Array) -> str:
    across = np.linspace(0, 100, len(heights))
    return " ".join(f"{x:.1f},{96 - 92 * height:.1f}" for x, height in zip(across, heights, strict=True))
