/** Changes a sound's rate with a windowed sinc filter. A browser's own resampling differs by engine, and Node has none. */

// The filter keeps pitches up to 0.45 of the lower rate, and removes those above 0.5, as training's does.
const CUTOFF = 0.475;
// How far the filter reaches to each side, in samples of the lower rate.
const REACH = 64;
// Between odd rates, a new sample's position is rounded down to this fraction of an old sample.
const PHASES = 1024;

export function resample(samples: Float32Array, rate: number, newRate: number): Float32Array {
  if (rate === newRate) return samples;
  const stretch = Math.max(1, rate / newRate);
  const reach = Math.ceil(REACH * stretch);
  const padded = new Float32Array(samples.length + 2 * reach);
  padded.set(samples, reach);

  const filters: Float32Array[] = [];
  const result = new Float32Array(Math.round((samples.length * newRate) / rate));
  for (let i = 0; i < result.length; i++) {
    const before = Math.floor((i * rate) / newRate);
    const phase = Math.floor((((i * rate) % newRate) * PHASES) / newRate);
    filters[phase] ??= lowPass(reach + phase / PHASES, reach, CUTOFF / stretch);
    const filter = filters[phase] as Float32Array;
    let sum = 0;
    for (let tap = 0; tap < filter.length; tap++) sum += (filter[tap] as number) * (padded[before + tap] as number);
    result[i] = sum;
  }
  return result;
}

/** A sinc under a Blackman window, around the tap `centre`. `cutoff` is in cycles per sample. */
function lowPass(centre: number, reach: number, cutoff: number): Float32Array {
  return Float32Array.from({ length: 2 * reach + 1 }, (_, tap) => {
    const angle = Math.PI * (tap - centre);
    const window = 0.42 + 0.5 * Math.cos(angle / reach) + 0.08 * Math.cos((2 * angle) / reach);
    return window * (angle ? Math.sin(2 * cutoff * angle) / angle : 2 * cutoff);
  });
}
