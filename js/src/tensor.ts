export const ARRAYS = { uint8: Uint8Array, int32: Int32Array, int64: BigInt64Array, float32: Float32Array };

export type Dtype = keyof typeof ARRAYS;
export type Elements = Uint8Array | Int32Array | BigInt64Array | Float32Array;

export interface Tensor {
  dtype: Dtype;
  shape: number[];
  data: Elements;
}

/** A graph's inputs, by name. */
export type Feeds = Record<string, Tensor>;

export const count = (shape: readonly number[]): number => shape.reduce((a, b) => a * b, 1);

/** Join samples into a batch. Those shorter than the longest are padded on the right with 0. */
export function stack(samples: readonly Tensor[]): Tensor {
  const { dtype, shape, data } = samples.reduce((a, b) => (b.data.length > a.data.length ? b : a));
  const joined = new ARRAYS[dtype](samples.length * data.length);
  samples.forEach((sample, row) => {
    joined.set(sample.data as never, row * data.length);
  });
  return { dtype, shape: [samples.length, ...shape], data: joined };
}
