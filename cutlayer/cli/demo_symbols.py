"""Made-up symbols, each drawn several times, from which the demo learns to recognise symbols that it has never seen."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from cutlayer.errors import CutlayerError
from cutlayer.formats.features import Array
from cutlayer.service.ops.supervisor import stop_with_parent

SYMBOLS = 400
DRAWINGS_OF_A_SYMBOL = 6
# Naming a wrong symbol does no harm here, so the demo lets in more strangers than the default does.
OPTIONS = "--label=symbol --gallery --false-accepts=0.03 --bits=64x16 --epochs=12 --backbone=none --drawing=symbol"
# A new symbol is dropped if its blurred picture correlates this much with an earlier one, or if it is mostly ink.
_MOST_ALIKE = 0.85
_MOST_INK = 0.27

# As js/page/symbol.ts lays a drawing out. The span of the strokes and the pen are shares of the side.
SIDE = 24
BLOCK = 4
SPAN = 0.75
PEN = 0.1

# A stroke is an array of points, and a symbol a list of strokes.
Symbol = list[Array]


@contextlib.contextmanager
def training(folder: Path) -> Iterator[Callable[[], Path]]:
    """Train and audit in another process, on one core. Gives a function that waits for the release's folder."""
    random = np.random.default_rng(0)
    images = [image for symbol in invent(SYMBOLS, random) for image in drawings(symbol, DRAWINGS_OF_A_SYMBOL, random)]
    data, out, log = folder / "symbols.npz", folder / "symbols", folder / "symbols.log"
    np.savez(data, x=images, symbol=np.arange(SYMBOLS).repeat(DRAWINGS_OF_A_SYMBOL))
    command = [sys.executable, "-P", "-m", "cutlayer", "train", str(data), f"--out={out}", *OPTIONS.split()]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}

    def wait() -> Path:
        if process.wait():
            raise CutlayerError(f"Training on symbols failed. {log} says why.")
        return out

    with log.open("wb") as file:
        process = subprocess.Popen(command, env=environment, stdout=file, stderr=file, preexec_fn=stop_with_parent)
    with process:
        try:
            yield wait
        finally:
            process.terminate()


def invent(count: int, random: np.random.Generator) -> list[Symbol]:
    """Symbols that all differ. Two that looked the same would count as a false match, and raise the threshold."""
    symbols: list[Symbol] = []
    looks = np.zeros((count, SIDE * SIDE))
    while len(symbols) < count:
        symbol = _strokes(random)
        ink = render(symbol) / 255
        look = ndimage.gaussian_filter(ink, 1).ravel() - ink.mean()
        look /= np.linalg.norm(look)
        if ink.mean() < _MOST_INK and (looks @ look).max() < _MOST_ALIKE:
            looks[len(symbols)] = look
            symbols.append(symbol)
    return symbols


def drawings(symbol: Symbol, count: int, random: np.random.Generator) -> list[Array]:
    return [render(redraw(symbol, random)) for _ in range(count)]


def _strokes(random: np.random.Generator) -> Symbol:
    """One to three strokes within a square of side 1."""
    kinds = (_corners, _corners, _curve, _arc)
    count = random.choice([1, 2, 3], p=[0.3, 0.45, 0.25])
    return [kinds[random.integers(len(kinds))](random, 7 - count) for _ in range(count)]


def _corners(random: np.random.Generator, most_points: int) -> Array:
    """Straight lines between points of a grid, so that lines often meet or run parallel, as in real symbols."""
    cells = random.permutation(16)[: random.integers(max(2, most_points - 3), most_points)]
    points = np.stack(np.divmod(cells, 4), axis=1) / 3
    return np.vstack([points, points[:1]]) if random.random() < 0.2 else points


def _curve(random: np.random.Generator, most_points: int) -> Array:
    """Rounds off corners by cutting them again and again."""
    points = _corners(random, most_points + 2)
    for _ in range(3):
        cuts = np.stack([0.75 * points[:-1] + 0.25 * points[1:], 0.25 * points[:-1] + 0.75 * points[1:]], axis=1)
        points = np.vstack([points[:1], cuts.reshape(-1, 2), points[-1:]])
    return points


def _arc(random: np.random.Generator, _: int) -> Array:
    radii = random.uniform(0.1, 0.5) * random.uniform(0.7, 1, 2)
    angles = random.uniform(0, 2 * np.pi) + np.linspace(0, random.choice([1, 1.5, 2, 2]) * np.pi, 20)
    return np.asarray(random.uniform(radii, 1 - radii) + radii * np.stack([np.cos(angles), np.sin(angles)], axis=1))


def redraw(symbol: Symbol, random: np.random.Generator) -> Symbol:
    """The symbol by an unsteady hand: each stroke a little off, and the whole bent, slanted and stretched."""
    waves, phases = random.normal(0, 3, (2, 2)), random.uniform(0, 2 * np.pi, 2)
    slant = np.eye(2) + random.normal(0, 0.07, (2, 2))
    strokes = []
    for points in symbol:
        at_start, at_end = random.normal(0, 0.025, (2, 2))
        moved = points + np.linspace(at_start, at_end, len(points))
        strokes.append((moved + 0.04 * np.sin(moved @ waves + phases)) @ slant)
    return strokes


def render(symbol: Symbol) -> Array:
    size, points = SIDE * BLOCK, np.vstack(symbol)
    low, high = points.min(axis=0), points.max(axis=0)
    image = Image.new("L", (size, size))
    pen, radius = ImageDraw.Draw(image), PEN * size / 2
    for stroke in symbol:
        placed = (stroke - (low + high) / 2) * (SPAN * size / (high - low).max()) + size / 2
        pen.line(placed.ravel().tolist(), 255, round(2 * radius))
        for point in placed.tolist():
            pen.circle(point, radius - 0.5, 255)
    return np.asarray(image.reduce(BLOCK))
