// The images' vectors need a browser, so tests/phone runs them.

import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import * as runtime from "onnxruntime-web";
import { readBundle } from "../src/bundle.js";
import { digest, parse } from "../src/bytes.js";
import { Extractor } from "../src/extractor.js";
import { windows } from "../src/inputs/arrays.js";
import { preparer } from "../src/inputs/feeds.js";
import { resultSchema } from "../src/results.js";
import { applyScores } from "../src/scores.js";
import { parsePublishers, verify } from "../src/signing.js";
import { verifyWebhook } from "../src/webhooks.js";
import { encode, quantize } from "../src/wire.js";
import { cases, file } from "./vectors.js";

runtime.env.wasm.numThreads = 1;
const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString("hex");

function each(name: string, check: (vector: ReturnType<typeof cases>[0], context: TestContext) => Promise<void>) {
  for (const vector of cases(name)) {
    test(`${name}: ${vector.name}`, (context) =>
      vector.error ? assert.rejects(check(vector, context), { name: vector.error }) : check(vector, context));
  }
}

each("features", async ({ features, values, body }) => {
  assert.equal(hex(encode([quantize(Float32Array.from(values), features)], features)), body);
});

each("bundles", async ({ bundle, id, samples, body }) => {
  const data = Buffer.from(bundle, "base64");
  const extractor = await Extractor.open(readBundle(data), runtime);
  assert.equal(await digest(data), id);
  assert.equal(hex(encode(await extractor.extract(samples), extractor.features)), body);
});

each("scores", async ({ bundle, sample, head_id, served, expected }) => {
  const extractor = await Extractor.open(readBundle(Buffer.from(bundle, "base64")), runtime);
  assert.deepEqual(applyScores((await extractor.run([sample])).scores, head_id, [served]), [expected]);
});

each("results", async ({ served, expected }) => {
  assert.deepEqual(parse(resultSchema, Buffer.from(JSON.stringify(served))), expected);
});

each("statements", async (vector) => {
  assert.deepEqual(verify(vector, parsePublishers(vector.publishers), vector.model), vector.expected);
});

each("webhooks", async ({ body, headers, secret, now }, context) => {
  context.mock.method(Date, "now", () => now * 1000);
  assert.deepEqual(verifyWebhook(body, headers, secret), JSON.parse(body));
  assert.deepEqual(verifyWebhook(Buffer.from(body), new Headers(headers), secret), JSON.parse(body));
});

each("inputs", async ({ input, sample, recording, expected }) => {
  const prepare = await preparer(input, file("tokenizer.json"));
  const tensors = await Promise.all((recording ? windows(input, recording) : [sample]).map(prepare));
  const shape = [];
  for (let level = recording ? expected[0] : expected; Array.isArray(level); level = level[0]) shape.push(level.length);
  assert.deepEqual(tensors[0]?.shape, shape);
  assert.deepEqual(
    tensors.flatMap(({ data }) => [...data].map(Number)),
    expected.flat(Infinity).map((value: number | null) => value ?? Number.NaN),
  );
});
