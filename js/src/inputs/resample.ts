/** Changes a sound's rate with a windowed sinc filter. A browser's own resampling differs by engine, and Node has none. */

// These three give the filter of libsoxr, which training uses. A cut model may listen right up to half the rate, where
// any other filter would change its answers. The cutoff is a share of the lower rate, and the reach is in its samples.
const CUTOFF = 0.47844;
const REACH = 101.5;
const KAISER_BETA = 13.71;
// New samples share a filter if their positions between two old ones are this close. Usual rates have fewer positions.
const PHASES = 1024;

export function resample(samples: Float32Array, rate: number, newRate: number): Float32Array {
  if (rate === newRate) return samples;
  const stretch = Math.max(1, rate / newRate);
  const margin = Math.ceil(REACH * stretch);
  const padded = new Float32Array(samples.length + 2 * margin);
  padded.set(samples, margin);

  const filters: Float32Array[] = [];
  const result = new Float32Array(Math.round((samples.length * newRate) / rate));
  for (let i = 0; i < result.length; i++) {
    const before = Math.floor((i * rate) / newRate);
    const between = ((i * rate) % newRate) / newRate;
    const phase = Math.floor(between * PHASES);
    filters[phase] ??= new Float32Array(2 * margin + 1).map(
      (_, tap) => lowPass((tap - margin - between) / stretch) / stretch,
    );
    const filter = filters[phase] as Float32Array;
    let sum = 0;
    for (let tap = 0; tap < filter.length; tap++) sum += (filter[tap] as number) * (padded[before + tap] as number);
    result[i] = sum;
  }
  return result;
}

/** A sinc under a Kaiser window, at a distance from its centre in samples of the lower rate. */
function lowPass(distance: number): number {
  if (Math.abs(distance) >= REACH) return 0;
  const window = bessel(KAISER_BETA * Math.sqrt(1 - (distance / REACH) ** 2)) / WINDOW_PEAK;
  return window * (distance ? Math.sin(2 * Math.PI * CUTOFF * distance) / (Math.PI * distance) : 2 * CUTOFF);
}

/** The modified Bessel function of order 0, by its power series. */
function bessel(x: number): number {
  let sum = 1;
  for (let k = 1, term = 1; term > 1e-12 * sum; k++) {
    term *= (x / (2 * k)) ** 2;
    sum += term;
  }
  return sum;
}

const WINDOW_PEAK = bessel(KAISER_BETA);
