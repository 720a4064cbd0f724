/** The bundle: a zip, stored without compression, of a manifest, a graph and a self-test. */

import { unzipSync } from "fflate";
import { parse } from "./bytes.js";
import { FormatError, reason } from "./errors.js";
import { type Manifest, manifestSchema } from "./manifest.js";
import { ARRAYS, count, type Dtype, type Feeds, type Tensor } from "./tensor.js";

// The elements to which a stored input of the self-test may be repeated.
const MAX_TEST_ELEMENTS = 2 ** 26;

export interface Bundle {
  manifest: Manifest;
  graph: Uint8Array;
  testInputs: Feeds;
  testValues: Float32Array;
  tokenizer?: Uint8Array;
}

export function readBundle(data: Uint8Array): Bundle {
  try {
    return unpack(data);
  } catch (error) {
    throw new FormatError(`The bundle is damaged, or from a newer cutlayer: ${reason(error)}.`);
  }
}

function unpack(data: Uint8Array): Bundle {
  const files = unzipSync(data, {
    // Stored entries cannot be larger than the file, which rules out zip bombs.
    filter: ({ compression }) => {
      if (compression) throw new Error("an entry is compressed");
      return true;
    },
  });
  const file = (name: string): Uint8Array => {
    if (!files[name]) throw new Error(`it has no ${name}`);
    return files[name];
  };
  const tensor = (name: string, dtype: Dtype, shape: number[], period?: number | null): Tensor => {
    const stored = file(`test/${name}.bin`);
    const elementBytes = ARRAYS[dtype].BYTES_PER_ELEMENT;
    if (stored.length !== (period ?? count(shape)) * elementBytes) {
      throw new Error(`test/${name}.bin does not have the shape [${period ?? shape}]`);
    }
    if (period && count(shape) > MAX_TEST_ELEMENTS) {
      throw new Error(`test/${name}.bin is repeated to more than ${MAX_TEST_ELEMENTS} elements`);
    }
    // The copy is aligned, as a typed array must be.
    const bytes = new Uint8Array(count(shape) * elementBytes);
    for (let at = 0; at < bytes.length; at += stored.length) bytes.set(stored.subarray(0, bytes.length - at), at);
    return { dtype, shape, data: new ARRAYS[dtype](bytes.buffer) };
  };

  const manifest = parse(manifestSchema, file("manifest.json"));
  const { inputs: tests, stride } = manifest.self_test;
  const values = Math.ceil(((tests[0]?.shape[0] ?? 0) * manifest.features.dim) / stride);
  return {
    manifest,
    graph: file("extractor.onnx"),
    testInputs: Object.fromEntries(
      tests.map(({ name, dtype, shape, period }) => [name, tensor(name, dtype, shape, period)]),
    ),
    testValues: tensor("values", "float32", [values]).data as Float32Array,
    tokenizer: manifest.input.kind === "text" ? file("tokenizer.json") : undefined,
  };
}
