/** Runs a bundle on the device. */

import type { Bundle } from "./bundle.js";
import { FormatError, InputError, reason } from "./errors.js";
import { type Numbers, windows } from "./inputs/arrays.js";
import { batches, type Prepare, preparer, type Sample } from "./inputs/feeds.js";
import type { FeatureSpec, Input } from "./manifest.js";
import type { Feeds } from "./tensor.js";
import { type Features, quantize } from "./wire.js";

/** The part of onnxruntime-web, onnxruntime-node or onnxruntime-react-native that cutlayer uses. */
export interface Runtime {
  InferenceSession: { create(graph: Uint8Array): Promise<Session> };
  Tensor: new (dtype: never, data: never, shape: readonly number[]) => unknown;
}

interface Session {
  readonly outputNames: readonly string[];
  run(feeds: object): Promise<Record<string, { type: string; dims: readonly number[]; data: unknown }>>;
  release(): Promise<void>;
}

export class Extractor {
  // Some runtimes cannot run a session twice at once, and none can release one that is running.
  private turn: Promise<unknown> = Promise.resolve();
  private released?: Promise<void>;

  private constructor(
    readonly input: Input,
    readonly features: FeatureSpec,
    private readonly prepare: Prepare,
    private readonly runtime: Runtime,
    private readonly session: Session,
  ) {}

  /** Load a bundle's graph, and run its self-test. */
  static async open(bundle: Bundle, runtime: Runtime): Promise<Extractor> {
    const { input, features, self_test } = bundle.manifest;
    const prepare = await preparer(input, bundle.tokenizer);
    const session = await runtime.InferenceSession.create(bundle.graph).catch((error) => {
      throw new FormatError(`The extractor does not load on this ONNX runtime: ${reason(error)}`);
    });
    const extractor = new Extractor(input, features, prepare, runtime, session);
    try {
      const values = await extractor.values(bundle.testInputs);
      const error = bundle.testValues.reduce(
        (most, value, i) => Math.max(most, Math.abs(value - Number(values[i]))),
        0,
      );
      if (error <= self_test.tolerance) return extractor;
      throw new FormatError(
        `The extractor failed its self-test on this device: a value is off by ${error.toPrecision(3)}. ` +
          "Its results would be wrong. Try another version of onnxruntime.",
      );
    } catch (error) {
      await extractor.release();
      throw error;
    }
  }

  /** A row of features for each sample. */
  async extract(samples: Iterable<Sample>): Promise<Features[]> {
    const { dim } = this.features;
    const rows: Features[] = [];
    for await (const feeds of batches(this.input, this.prepare, several(samples))) {
      // WebAssembly blocks the thread, so without a pause the page would freeze and requests in flight time out.
      if (rows.length) await new Promise((resume) => setTimeout(resume));
      const values = await this.values(feeds);
      for (let at = 0; at < values.length; at += dim) rows.push(quantize(values.subarray(at, at + dim), this.features));
    }
    return rows;
  }

  /** The windows of a sensor recording of shape [steps, channels]. */
  windows(recording: Numbers): Float32Array[] {
    if (this.input.kind !== "window") throw new InputError("This model does not take sensor windows.");
    return windows(this.input, recording);
  }

  /** Free the runtime's memory, which the garbage collector cannot see. */
  release(): Promise<void> {
    this.released ??= this.inTurn(() => this.session.release());
    return this.released;
  }

  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    const done = this.turn.then(work);
    this.turn = done.catch(() => {});
    return done;
  }

  private async values(feeds: Feeds): Promise<Float32Array> {
    if (this.released) throw new InputError("The model has been released. Load it again with `client.model()`.");
    const tensors = Object.entries(feeds).map(([name, { dtype, data, shape }]) => [
      name,
      new this.runtime.Tensor(dtype as never, data as never, shape),
    ]);
    const outputs = await this.inTurn(() => this.session.run(Object.fromEntries(tensors))).catch((error) => {
      throw new FormatError(`The extractor failed to run: ${reason(error)}`);
    });
    const output = outputs[this.session.outputNames[0] ?? ""];
    const returned = `${output?.type} [${output?.dims}]`;
    const promised = `float32 [${Object.values(feeds)[0]?.shape[0]},${this.features.dim}]`;
    if (returned === promised) return output?.data as Float32Array;
    throw new FormatError(`The extractor returned ${returned}, but its manifest promises ${promised}.`);
  }
}

export function several(samples: Iterable<Sample>): Iterable<Sample> {
  // A text or a typed array can be iterated, but would be taken apart into letters or numbers.
  if (typeof samples !== "object" || ArrayBuffer.isView(samples) || !samples?.[Symbol.iterator]) {
    throw new InputError("This takes a list of samples. For one sample, put it in a list or use predict().");
  }
  return samples;
}
