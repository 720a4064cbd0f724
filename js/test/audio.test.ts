// Node decodes only WAV, so tests/phone runs the other files in browsers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { clip } from "../src/inputs/audio.js";
import { resample } from "../src/inputs/resample.js";
import { cases } from "./vectors.js";

const SPEC = { kind: "audio", rate: 8000, length: 800, least_rate: 0, shortest: 0, steady: true } as const;

const tone = (pitch: number, rate: number, seconds = 0.1) =>
  Float32Array.from({ length: rate * seconds }, (_, i) => Math.sin((2 * Math.PI * pitch * i) / rate) / 2);

function assertClose(actual: ArrayLike<number | bigint>, expected: Float32Array, tolerance: number) {
  assert.equal(actual.length, expected.length);
  const error = Math.max(...expected.map((value, i) => Math.abs(value - Number(actual[i]))));
  assert.ok(error <= tolerance, `off by ${error}`);
}

for (const vector of cases("sounds")) {
  test(`sounds: ${vector.name}`, async () => {
    const made = clip(vector.input, Buffer.from(vector.file, "base64"));
    if (vector.error) return assert.rejects(made, { name: vector.error });
    if (vector.name === "FLAC") return assert.rejects(made, /Only a browser/);
    const expected = new Float32Array(new Uint8Array(Buffer.from(vector.clip, "base64")).buffer);
    assertClose((await made).data, expected, vector.tolerance);
  });
}

test("resampling keeps the pitches that a model hears, and removes those that would fold onto them", () => {
  for (const rate of [8000, 11_025, 22_050, 44_100, 47_999, 48_000]) {
    const middle = (pitch: number) => resample(tone(pitch, rate, 1), rate, 16_000).subarray(4000, 12_000);
    for (const pitch of [100, 0.45 * Math.min(rate, 16_000)]) {
      assertClose(middle(pitch), tone(pitch, 16_000, 1).subarray(4000, 12_000), 0.002);
    }
    if (rate > 20_000) assertClose(middle(8100), new Float32Array(8000), 0.001);
  }
});

test("a compressed WAV is refused, since WebKit would never answer for it", async () => {
  const file = Buffer.from(cases("sounds")[0].file, "base64");
  // The number of IMA ADPCM.
  file.writeUInt16LE(17, 20);
  await assert.rejects(clip(SPEC, file), /compressed WAV/);
});

test("samples may be floats, 16-bit integers, channels or an AudioBuffer", async () => {
  const x = tone(440, 8000);
  const forms = [
    { samples: [...x], rate: 8000 },
    { samples: Int16Array.from(x, (value) => value * 2 ** 15), rate: 8000 },
    { samples: [x, x], rate: 8000 },
    { numberOfChannels: 2, sampleRate: 8000, getChannelData: () => x },
  ];
  for (const form of forms) assertClose((await clip(SPEC, form)).data, x, 1e-4);
});

test("samples whose rate or scale would be a guess are refused", async () => {
  const x = tone(440, 8000);
  await assert.rejects(clip(SPEC, x), /\{samples, rate\}/);
  await assert.rejects(clip(SPEC, { samples: x, rate: 44.1 }), /Rates run from/);
  await assert.rejects(clip(SPEC, { samples: x.map((value) => value * 2 ** 15), rate: 8000 }), /from -1 to 1/);
  await assert.rejects(clip(SPEC, { samples: [0.1, Number.NaN], rate: 8000 }), /from -1 to 1/);
  await assert.rejects(clip(SPEC, { samples: [x, x.subarray(1)], rate: 8000 }), /equal length/);
  await assert.rejects(clip(SPEC, { samples: new Float32Array(601_000), rate: 1000 }), /10 minutes/);
});

test("a WAV file whose sizes were never filled in is read to its end", async () => {
  const [{ input, file: text }] = cases("sounds");
  const file = Buffer.from(text, "base64");
  const expected = (await clip(input, file)).data;
  for (const size of [0, 0xffff_ffff]) {
    for (const at of [4, file.indexOf("data") + 4]) file.writeUInt32LE(size, at);
    assert.deepEqual((await clip(input, file)).data, expected);
  }
});
