import assert from "node:assert/strict";
import { test } from "node:test";
import { type Point, render } from "../page/digit.js";
import { pixels } from "../src/inputs/image.js";

const spec = { kind: "image", width: 1, height: 1 } as const;

test("grey, RGB and RGBA pixels become RGB, over white", async () => {
  for (const [given, expected] of [
    [[7], [7, 7, 7]],
    [
      [1, 2, 3],
      [1, 2, 3],
    ],
    [
      [0, 100, 255, 51],
      [204, 224, 255],
    ],
  ]) {
    const { data } = await pixels(spec, { data: new Uint8Array(given ?? []), width: 1, height: 1 });
    assert.deepEqual([...data], expected);
  }
});

test("blocks are averaged, smaller ones at the edges included", async () => {
  const data = Uint8Array.from({ length: 25 }, (_, i) => 4 * i);
  const shrunk = await pixels(spec, { data, width: 5, height: 5 });
  assert.deepEqual(shrunk.shape, [3, 3, 3]);
  assert.deepEqual(
    [...shrunk.data].filter((_, i) => i % 3 === 1),
    [12, 20, 26, 52, 60, 66, 82, 90, 96],
  );
});

test("what cannot be pixels is named", async () => {
  await assert.rejects(pixels(spec, { data: new Uint8Array(5), width: 2, height: 2 }), /1, 3 or 4 bytes/);
  await assert.rejects(pixels(spec, { data: new Float32Array(4), width: 2, height: 2 }), /Uint8Array/);
  await assert.rejects(pixels(spec, new Blob(["JPEG"])), /Only a browser can decode/);
});

test("a drawing gives the same digit wherever it is and however large", () => {
  const seven = (scale: number, shift: number) =>
    Array.from(
      { length: 200 },
      (_, i): Point => [Math.min(i, 100 - i / 4) * scale + shift, Math.max(0, i - 80) * scale],
    );
  const digit = render({ points: seven(1, 0), thickness: 0 }, 8);
  assert.deepEqual(render({ points: seven(4, 64), thickness: 0 }, 8), digit);
  assert.ok(digit.data.subarray(0, 8).some(Boolean) && digit.data.subarray(56).some(Boolean), "it fills the height");
});
