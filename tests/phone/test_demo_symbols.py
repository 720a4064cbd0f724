"""The demo's symbols must look in training as the page lays them out."""

import json

import numpy as np

from cutlayer.cli import demo_symbols
from tests.phone import devices

RENDER = f"""
import {{ readFileSync }} from "node:fs";
import {{ inkOfStrokes }} from "./page/digit.ts";
import {{ renderSymbol }} from "./page/symbol.ts";
const render = (strokes) => [...renderSymbol(inkOfStrokes(strokes).points, {demo_symbols.SIDE}).data];
console.log(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).map(render)));
"""


def test_the_page_and_training_draw_a_symbol_alike(built):
    symbols = demo_symbols.invent(20, np.random.default_rng(0))
    strokes = json.dumps([[(stroke * 150).tolist() for stroke in symbol] for symbol in symbols])
    on_page = json.loads(devices.run("node", "--import=tsx", "--input-type=module", "-e", RENDER, input=strokes))
    for symbol, pixels in zip(symbols, on_page, strict=True):
        trained_on = demo_symbols.render(symbol).ravel()
        assert np.corrcoef(trained_on, pixels)[0, 1] > 0.95
        assert 0.8 < trained_on.sum() / sum(pixels) < 1.25
