/** Recordings as devices produce them, turned into one channel at the model's rate and length. */

import { InputError } from "../errors.js";
import type { InputOf } from "../manifest.js";
import type { Tensor } from "../tensor.js";
import { decode } from "./audio-files.js";
import { deviation, levels, locate } from "./loudness.js";
import { resample } from "./resample.js";

type Channel = Float32Array | Float64Array | Int16Array | readonly number[];

/** One channel or a list of channels, with the samples that each has in a second. Floats run from -1 to 1. */
export interface Sound {
  samples: Channel | readonly Channel[];
  rate: number;
}

const [LEAST_RATE, MOST_RATE] = [1000, 384_000];
const MOST_SECONDS = 600;
const MOST_CHANNELS = 64;
// A lossy codec overshoots a little. Whole numbers that were only cast to floats are far beyond this.
const LARGEST_SAMPLE = 16;
// Channels whose mean keeps less of the first one's level than this are wired in opposite phase.
const CANCELLED = 0.1;

/** float32 [length] from a file, an AudioBuffer or a `Sound`. */
export async function clip(spec: InputOf<"audio">, sample: unknown): Promise<Tensor> {
  const { samples } = await atModelRate(spec, sample);
  const start = Math.max(0, Math.min(locate(spec, levels(samples, spec.rate)), samples.length - spec.length));
  const data = new Float32Array(spec.length);
  data.set(samples.subarray(start, start + spec.length));
  return { dtype: "float32", shape: [spec.length], data };
}

/** The whole recording as one channel at the model's rate. */
export async function atModelRate(spec: InputOf<"audio">, sample: unknown) {
  const sound = await soundOf(sample);
  const rate = Math.round(sound.rate);
  if (!(rate >= LEAST_RATE && rate <= MOST_RATE)) {
    throw new InputError(`The recording has a rate of ${rate} Hz. Rates run from ${LEAST_RATE} to ${MOST_RATE}.`);
  }
  if (rate < spec.least_rate) {
    throw new InputError(
      `The recording was made at ${rate} Hz, so it lacks the high pitches that this model listens to. ` +
        `Record at ${spec.least_rate} Hz or more.`,
    );
  }
  const samples = mono(channelsOf(sound));
  if (samples.length > MOST_SECONDS * rate) {
    throw new InputError(`The recording is over ${MOST_SECONDS / 60} minutes long. Cut it into parts.`);
  }
  return { samples: resample(samples, rate, spec.rate), rate: spec.rate };
}

async function soundOf(sample: unknown): Promise<Sound> {
  if (typeof Blob !== "undefined" && sample instanceof Blob) return soundOf(await sample.arrayBuffer());
  if (sample instanceof ArrayBuffer) return soundOf(new Uint8Array(sample));
  if (sample instanceof Uint8Array) return soundOf(await decode(sample));
  if (typeof sample === "object" && sample !== null) {
    if ("samples" in sample && "rate" in sample) return sample as Sound;
    if ("getChannelData" in sample) {
      const buffer = sample as AudioBuffer;
      const samples = Array.from({ length: buffer.numberOfChannels }, (_, i) => buffer.getChannelData(i));
      return { samples, rate: buffer.sampleRate };
    }
  }
  throw new InputError("This model takes sound: a file, an AudioBuffer or {samples, rate}.");
}

function channelsOf({ samples }: Sound): Float32Array[] {
  const given: readonly unknown[] = Array.isArray(samples) && typeof samples[0] === "object" ? samples : [samples];
  const channels = given.length > MOST_CHANNELS ? [] : given.map(floats);
  if (!channels.length || channels.some(({ length }) => length !== channels[0]?.length)) {
    throw new InputError(`Samples are one channel, or a list of up to ${MOST_CHANNELS} channels of equal length.`);
  }
  return channels;
}

function floats(channel: unknown): Float32Array {
  if (channel instanceof Int16Array) return Float32Array.from(channel, (value) => value / 2 ** 15);
  const isFloats = channel instanceof Float32Array || channel instanceof Float64Array || Array.isArray(channel);
  const inRange = (value: unknown) => typeof value === "number" && Math.abs(value) <= LARGEST_SAMPLE;
  if (!isFloats || !channel.every(inRange)) {
    throw new InputError("Samples are floats from -1 to 1, or an Int16Array, and the recording holds others.");
  }
  return channel instanceof Float32Array ? channel : Float32Array.from(channel);
}

function mono(channels: Float32Array[]): Float32Array {
  const first = channels[0] as Float32Array;
  if (channels.length === 1) return first;
  const mean = first.map(
    (_, i) => channels.reduce((sum, channel) => sum + (channel[i] as number), 0) / channels.length,
  );
  return deviation(mean) < CANCELLED * deviation(first) ? first : mean;
}
