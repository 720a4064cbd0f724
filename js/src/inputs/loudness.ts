/** Finds the sound in a recording by its loudness, and refuses a recording that a model could only guess at. */

import { InputError } from "../errors.js";
import type { InputOf } from "../manifest.js";

const FRAMES_PER_SECOND = 50;
// 80 dB under full scale, which is a few steps of 16-bit sound.
const SILENT = 1e-4;
// 50 dB under full scale. A microphone in a quiet room stays below this.
const FAINT = 0.003;
// A recording whose peak is not this many times its background is steady.
const STANDS_OUT = 3;
// The part that the model hears must hold this share of all the sound.
const LEAST_SHARE = 0.75;
const NEARLY_BEST = 0.99;

const frameLength = (rate: number) => Math.floor(rate / FRAMES_PER_SECOND);
const largest = (values: number[]) => values.reduce((a, b) => Math.max(a, b));

export function deviation(samples: Float32Array): number {
  const mean = samples.reduce((sum, value) => sum + value, 0) / samples.length;
  return Math.sqrt(samples.reduce((sum, value) => sum + (value - mean) ** 2, 0) / samples.length);
}

/** The loudness of each whole frame. It is the standard deviation, which ignores a microphone's offset. */
export function levels(samples: Float32Array, rate: number): number[] {
  const frame = frameLength(rate);
  const length = Math.floor(samples.length / frame);
  return Array.from({ length }, (_, i) => deviation(samples.subarray(i * frame, (i + 1) * frame)));
}

/** The sample at which the part that the model should hear starts. */
export function locate(spec: InputOf<"audio">, levels: number[]): number {
  const frame = frameLength(spec.rate);
  const window = Math.max(1, Math.floor(spec.length / frame));
  const audible = levels.filter((level) => level > SILENT).sort((a, b) => a - b);
  if (!audible.length) throw new InputError("The recording is silent. Check the microphone, and record again.");
  const peak = largest(audible);
  const background = audible[Math.floor(audible.length / 10)] as number;

  if (levels.filter((level) => level >= peak / 10).length * frame < spec.shortest) {
    const seconds = (spec.shortest / spec.rate).toFixed(2);
    throw new InputError(`The recording holds under ${seconds} seconds of sound. Record the whole sound.`);
  }
  // A word that was trimmed closely can be steady too, but it is brief and not faint.
  const mayBeNoise = audible.length >= window || peak < FAINT;
  if (!spec.steady && mayBeNoise && peak < STANDS_OUT * background) {
    throw new InputError("The recording holds only steady noise. Record again, closer to the sound.");
  }
  if (levels.length <= window) return 0;

  const threshold = Math.min(2 * background, peak / 2);
  const running = [0];
  let total = 0;
  for (const level of levels) {
    total += Math.max(0, level - threshold);
    running.push(total);
  }
  const held = running.slice(window).map((sum, start) => sum - (running[start] as number));
  if (!spec.steady && largest(held) < LEAST_SHARE * total) {
    throw new InputError(
      `The recording holds more sound than fits the ${(spec.length / spec.rate).toFixed(1)} seconds that this model ` +
        "hears at once. Give it one sound at a time.",
    );
  }
  return middleOfTheBest(held) * frame;
}

/** Many starts take in all of a short sound. The middle one leaves room for its quiet beginning and end. */
function middleOfTheBest(held: number[]): number {
  const enough = NEARLY_BEST * largest(held);
  const first = held.findIndex((sum) => sum >= enough);
  let last = first;
  while ((held[last + 1] ?? 0) >= enough) last++;
  return Math.floor((first + last) / 2);
}
