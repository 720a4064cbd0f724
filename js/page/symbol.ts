/** Lays out a symbol as a bundle with `drawing: "symbol"` expects: white on black, centred, in its own proportions. */

import type { Pixels } from "../src/index.js";
import { cover, extent, FINE, type Point } from "./digit.js";

// As shares of the side: the longer side of the strokes' bounding box, and the pen's diameter.
const SPAN = 0.75;
const PEN = 0.1;

export function renderSymbol(points: Point[], side: number): Pixels {
  const size = side * FINE;
  const [left, right] = extent(points.map(([x]) => x));
  const [top, bottom] = extent(points.map(([, y]) => y));
  const scale = (SPAN * size) / Math.max(right - left, bottom - top, 1);
  const placed = points.map(
    ([x, y]): Point => [size / 2 + (x - (left + right) / 2) * scale, size / 2 + (y - (top + bottom) / 2) * scale],
  );
  return cover(placed, (PEN * size) / 2, side);
}
