/** From samples to the graph's inputs. */

import type { Input } from "../manifest.js";
import { type Feeds, stack, type Tensor } from "../tensor.js";
import { array, type Numbers, window } from "./arrays.js";
import { clip, type Sound } from "./audio.js";
import { type Pixels, pixels } from "./image.js";
import { type Row, row } from "./rows.js";

/** Whatever a browser can draw: an image element, a video, a canvas or a bitmap. */
interface Drawable {
  readonly width: number;
  readonly height: number;
}

/** Web Audio's AudioBuffer, for programs that are compiled without the browser's types. */
interface SoundBuffer {
  readonly sampleRate: number;
  getChannelData(channel: number): Float32Array;
}

/** An array, a sensor window, an image, a recording, a text or a table's row. */
export type Sample = Numbers | Pixels | Blob | ArrayBuffer | Drawable | Sound | SoundBuffer | string | Row;
export type Prepare = (sample: unknown) => Tensor | Promise<Tensor>;

const BATCH_ROWS = 64;
const BATCH_BYTES = 1 << 22;
// Attention's memory grows with the square of a text's length.
const BATCH_TOKENS = 1024;

export async function preparer(spec: Input, tokenizer?: Uint8Array): Promise<Prepare> {
  switch (spec.kind) {
    case "array":
      return (sample) => array(spec, sample);
    case "window":
      return (sample) => window(spec, sample);
    case "table":
      return (sample) => row(spec, sample);
    case "image":
      return (sample) => pixels(spec, sample);
    case "audio":
      return (sample) => clip(spec, sample);
    case "text":
      return (await import("./text.js")).tokenizer(spec, tokenizer);
  }
}

/** The graph's inputs for these samples, in order, with one batch in memory at a time. */
export async function* batches(spec: Input, prepare: Prepare, samples: Iterable<unknown>): AsyncGenerator<Feeds> {
  const isText = spec.kind === "text";
  const feeds = (batch: Tensor[]): Feeds =>
    isText ? { ids: stack(batch), mask: stack(batch.map(ones)) } : { x: stack(batch) };
  const mostBytes = isText ? BATCH_TOKENS * BigInt64Array.BYTES_PER_ELEMENT : BATCH_BYTES;
  let batch: Tensor[] = [];
  let size = 0;
  for (const sample of samples) {
    const x = await prepare(sample);
    const isFull = batch.length === BATCH_ROWS || size > mostBytes;
    // Texts are padded to one length. Photos of two sizes cannot share a batch.
    const fitsBeside = (first: Tensor) => isText || x.shape.join() === first.shape.join();
    if (batch[0] && (isFull || !fitsBeside(batch[0]))) {
      yield feeds(batch);
      [batch, size] = [[], 0];
    }
    batch.push(x);
    size += x.data.byteLength;
  }
  if (batch.length) yield feeds(batch);
}

const ones = (ids: Tensor): Tensor => ({ ...ids, data: new BigInt64Array(ids.data.length).fill(1n) });
