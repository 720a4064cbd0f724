/** The bundle: a zip, stored without compression, of a manifest, a graph and a self-test. */

import { unzipSync } from "fflate";
import { parse } from "./bytes.js";
import { FormatError, reason } from "./errors.js";
import { type Manifest, manifestSchema } from "./manifest.js";
import { ARRAYS, count, type Dtype, type Feeds, type Tensor } from "./tensor.js";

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
  const tensor = (name: string, dtype: Dtype, shape: number[]): Tensor => {
    // The copy is aligned, as a typed array must be.
    const { buffer } = new Uint8Array(file(`test/${name}.bin`));
    if (buffer.byteLength !== count(shape) * ARRAYS[dtype].BYTES_PER_ELEMENT) {
      throw new Error(`test/${name}.bin does not have the shape [${shape}]`);
    }
    return { dtype, shape, data: new ARRAYS[dtype](buffer) };
  };

  const manifest = parse(manifestSchema, file("manifest.json"));
  const tests = manifest.self_test.inputs;
  return {
    manifest,
    graph: file("extractor.onnx"),
    testInputs: Object.fromEntries(tests.map(({ name, dtype, shape }) => [name, tensor(name, dtype, shape)])),
    testValues: tensor("values", "float32", [tests[0]?.shape[0] ?? 0, manifest.features.dim]).data as Float32Array,
    tokenizer: manifest.input.kind === "text" ? file("tokenizer.json") : undefined,
  };
}
