/** Runs a bundle on the device. */

import type { Bundle } from "./bundle.js";
import { FormatError, InputError, reason } from "./errors.js";
import { type Numbers, windows } from "./inputs/arrays.js";
import { batches, type Prepare, preparer, type Sample } from "./inputs/feeds.js";
import type { FeatureSpec, Input, ScoredHead } from "./manifest.js";
import type { DeviceScores } from "./scores.js";
import type { Feeds } from "./tensor.js";
import { type Features, quantize, requireFinite } from "./wire.js";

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

/** The features to send, and the scores that stay on the device. */
export interface Extraction {
  features: Features[];
  scores: DeviceScores;
}

export class Extractor {
  // Some runtimes cannot run a session twice at once, and none can release one that is running.
  private turn: Promise<unknown> = Promise.resolve();
  private released?: Promise<void>;

  private constructor(
    readonly input: Input,
    readonly features: FeatureSpec,
    private readonly scoredHeads: readonly ScoredHead[],
    private readonly prepare: Prepare,
    private readonly runtime: Runtime,
    private readonly session: Session,
  ) {}

  /** Load a bundle's graph, and run its self-test. */
  static async open(bundle: Bundle, runtime: Runtime): Promise<Extractor> {
    const { input, features, scores, self_test } = bundle.manifest;
    const prepare = await preparer(input, bundle.tokenizer);
    const session = await runtime.InferenceSession.create(bundle.graph).catch((error) => {
      throw new FormatError(`The extractor does not load on this ONNX runtime: ${reason(error)}`);
    });
    const extractor = new Extractor(input, features, scores, prepare, runtime, session);
    try {
      const { values } = await extractor.outputs(bundle.testInputs);
      const error = bundle.testValues.reduce(
        (most, value, i) => Math.max(most, Math.abs(value - Number(values[i * self_test.stride]))),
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
    return (await this.run(samples)).features;
  }

  /** As `extract`, with the samples' scores. */
  async run(samples: Iterable<Sample>): Promise<Extraction> {
    const { dim } = this.features;
    const width = this.scoreColumns;
    const features: Features[] = [];
    const rows: Float32Array[] = [];
    for await (const feeds of batches(this.input, this.prepare, several(samples))) {
      // WebAssembly blocks the thread, so without a pause the page would freeze and requests in flight time out.
      if (features.length) await new Promise((resume) => setTimeout(resume));
      const { values, scores } = await this.outputs(feeds);
      // A graph that picks the best class gives a finite code even when every score is NaN.
      requireFinite(scores);
      for (let row = 0; row * dim < values.length; row++) {
        features.push(quantize(values.subarray(row * dim, (row + 1) * dim), this.features));
        rows.push(scores.subarray(row * width, (row + 1) * width));
      }
    }
    return { features, scores: { heads: this.scoredHeads, rows } };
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

  private get scoreColumns(): number {
    return this.scoredHeads.reduce((sum, head) => sum + head.labels.length, 0);
  }

  private async outputs(feeds: Feeds): Promise<{ values: Float32Array; scores: Float32Array }> {
    if (this.released) throw new InputError("The model has been released. Load it again with `client.model()`.");
    const tensors = Object.entries(feeds).map(([name, { dtype, data, shape }]) => [
      name,
      new this.runtime.Tensor(dtype as never, data as never, shape),
    ]);
    const outputs = await this.inTurn(() => this.session.run(Object.fromEntries(tensors))).catch((error) => {
      throw new FormatError(`The extractor failed to run: ${reason(error)}`);
    });
    const checked = (position: number, columns: number): Float32Array => {
      const output = outputs[this.session.outputNames[position] ?? ""];
      const returned = `${output?.type} [${output?.dims}]`;
      const promised = `float32 [${Object.values(feeds)[0]?.shape[0]},${columns}]`;
      if (returned === promised) return output?.data as Float32Array;
      throw new FormatError(`The extractor returned ${returned}, but its manifest promises ${promised}.`);
    };
    const values = checked(0, this.features.dim);
    return { values, scores: this.scoreColumns ? checked(1, this.scoreColumns) : new Float32Array() };
  }
}

export function several(samples: Iterable<Sample>): Iterable<Sample> {
  // A text or a typed array can be iterated, but would be taken apart into letters or numbers.
  if (typeof samples !== "object" || ArrayBuffer.isView(samples) || !samples?.[Symbol.iterator]) {
    throw new InputError("This takes a list of samples. For one sample, put it in a list or use predict().");
  }
  return samples;
}
