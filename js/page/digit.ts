/** Makes a drawn or photographed digit look like those of scikit-learn and MNIST: white on black, centred, thick. */

import type { Pixels } from "../src/index.js";

export type Point = readonly [x: number, y: number];

/** Points that lie in a digit's strokes, and how wide a band they cover. */
export interface Ink {
  points: Point[];
  thickness: number;
}

// Each pixel is the share of a 4 by 4 block that holds ink, which is how scikit-learn's digits were made.
export const FINE = 4;
// As shares of the side. The 8 by 8 digits fill their height; MNIST's lie in a box of 20 pixels of 28.
const SMALL = { height: 1, width: 0.68, pen: 0.17 };
const LARGE = { height: 20 / 28, width: 20 / 28, pen: 0.1 };

export function render({ points, thickness }: Ink, side: number): Pixels {
  const shape = side <= 8 ? SMALL : LARGE;
  const size = side * FINE;
  const [left, right] = extent(points.map(([x]) => x));
  const [top, bottom] = extent(points.map(([, y]) => y));
  const middle = points.reduce((sum, [x]) => sum + x, 0) / points.length;
  const pen = shape.pen * size;
  const scaleY = (shape.height * size - pen) / Math.max(bottom - top - thickness, 1);
  const scaleX = Math.min(scaleY, (shape.width * size - pen) / Math.max(right - left - thickness, 1));
  const radius = Math.max((pen - thickness * scaleY) / 2, 0.75);

  const placed = points.map(
    ([x, y]): Point => [size / 2 + (x - middle) * scaleX, size / 2 + (y - (top + bottom) / 2) * scaleY],
  );
  return cover(placed, radius, side);
}

/** The picture of a round pen at each of these points. They and its radius are on the grid that is FINE times finer. */
export function cover(points: Point[], radius: number, side: number): Pixels {
  const size = side * FINE;
  const inked = new Set<number>();
  for (const [x, y] of points) {
    for (let row = Math.max(0, Math.floor(y - radius)); row < Math.min(size, y + radius); row++) {
      for (let column = Math.max(0, Math.floor(x - radius)); column < Math.min(size, x + radius); column++) {
        if (Math.hypot(column + 0.5 - x, row + 0.5 - y) <= radius) inked.add(row * size + column);
      }
    }
  }
  const data = new Uint8ClampedArray(side * side);
  for (const at of inked) {
    const pixel = Math.floor(at / size / FINE) * side + Math.floor((at % size) / FINE);
    data[pixel] = (data[pixel] ?? 0) + 256 / FINE ** 2;
  }
  return { data, width: side, height: side };
}

/** The lines between each stroke's points, filled in with a point for each pixel. */
export function inkOfStrokes(strokes: Point[][]): Ink {
  const points: Point[] = [];
  for (const stroke of strokes) {
    for (const [i, [x, y]] of stroke.entries()) {
      const [fromX, fromY] = stroke[i - 1] ?? [x, y];
      const steps = Math.ceil(Math.hypot(x - fromX, y - fromY)) || 1;
      for (let step = 1; step <= steps; step++) {
        points.push([fromX + ((x - fromX) * step) / steps, fromY + ((y - fromY) * step) / steps]);
      }
    }
  }
  return { points, thickness: 0 };
}

/** The dark marks in an RGB picture of light paper, or nothing if it is no such picture. */
export function inkOnPaper({ data, width }: Pixels): Ink | undefined {
  const grey = data.filter((_, i) => i % 3 === 1);
  const sorted = grey.toSorted();
  const [darkest = 0, paper = 0] = [sorted[0], sorted[sorted.length >> 1]];
  if (paper < 100 || paper - darkest < 40) return undefined;
  const dark = (i: number) => (grey[i] ?? paper) < (darkest + paper) / 2;
  const marks = [...grey.keys()].filter(dark);
  const edge = marks.filter((i) => ![i - 1, i + 1, i - width, i + width].every(dark));
  // A long stroke's area is its width times half its outline.
  return { points: marks.map((i) => [i % width, Math.floor(i / width)]), thickness: (2 * marks.length) / edge.length };
}

export function extent(values: number[]): [number, number] {
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}
