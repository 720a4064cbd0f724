/** Arrays and sensor windows. */

import { InputError } from "../errors.js";
import type { InputOf } from "../manifest.js";
import { ARRAYS, count, type Dtype, type Elements, type Tensor } from "../tensor.js";

/** Nested lists or typed arrays. A flat typed array stands for any shape of its size, in row-major order. */
export type Numbers = number | ArrayLike<number> | ArrayLike<bigint> | readonly Numbers[];

/** Each type's least value, and the first that is too large for it. */
const LIMITS = { uint8: [0, 2 ** 8], int32: [-(2 ** 31), 2 ** 31], int64: [-(2 ** 63), 2 ** 63] } as const;

const isList = (value: unknown): value is ArrayLike<unknown> => Array.isArray(value) || ArrayBuffer.isView(value);

/** The sample as a tensor of its own shape. The first element at each depth sets that, and all others must follow. */
function numbers(sample: unknown, dtype: Dtype): Tensor {
  // The usual form of a large sample, which need not be walked.
  if (dtype === "float32" && sample instanceof Float32Array) {
    return { dtype, shape: [sample.length], data: finite(sample.slice()) };
  }
  const shape: number[] = [];
  for (let level = sample; isList(level); level = level[0]) shape.push(level.length);
  const flat: (number | bigint)[] = [];
  const walk = (value: unknown, depth: number): void => {
    if (isList(value) ? value.length !== shape[depth] : depth < shape.length) {
      throw new InputError("The sample is not an array of numbers: its rows differ in length.");
    }
    if (isList(value)) for (let i = 0; i < value.length; i++) walk(value[i], depth + 1);
    else flat.push(element(value));
  };
  walk(sample, 0);
  return { dtype, shape, data: cast(flat, dtype) };
}

function element(value: unknown): number | bigint {
  if (typeof value === "number" || typeof value === "bigint") return value;
  if (typeof value === "boolean") return Number(value);
  throw new InputError(`This model takes numbers, but the sample holds ${value === null ? null : typeof value}.`);
}

function finite(data: Float32Array): Float32Array {
  for (let i = 0; i < data.length; i++) {
    if (!Number.isFinite(data[i])) {
      throw new InputError("The sample holds NaN, an infinity or a value too large for float32.");
    }
  }
  return data;
}

function cast(flat: (number | bigint)[], dtype: Dtype): Elements {
  if (dtype === "float32") return finite(new Float32Array(flat.map(Number)));
  const [least, beyond] = LIMITS[dtype];
  if (!flat.every((value) => Number.isInteger(Number(value)) && value >= least && value < beyond)) {
    throw new InputError(`This model takes whole numbers that fit ${dtype}, and the sample holds others.`);
  }
  return dtype === "int64" ? BigInt64Array.from(flat, BigInt) : new ARRAYS[dtype](flat.map(Number));
}

export function array({ shape, dtype }: InputOf<"array">, sample: unknown): Tensor {
  const x = numbers(sample, dtype);
  const squeezed = (sizes: number[]) => sizes.filter((size) => size !== 1).join();
  const fits = ArrayBuffer.isView(sample) ? x.data.length === count(shape) : squeezed(x.shape) === squeezed(shape);
  if (!fits) {
    throw new InputError(`The sample has the shape [${x.shape}], but this model takes [${shape}].`);
  }
  return { ...x, shape };
}

export function window(spec: InputOf<"window">, sample: unknown): Tensor {
  const data = steps(spec, sample);
  const length = data.length / spec.channels.length;
  if (length !== spec.length) {
    const advice = length > spec.length ? " Cut it with `extractor.windows(recording)`." : "";
    throw new InputError(`The sample has ${length} steps, but this model takes windows of ${spec.length}.${advice}`);
  }
  return { dtype: "float32", shape: [length, spec.channels.length], data };
}

/** Cut one recording. Steps after the last whole window are left out. */
export function windows(spec: InputOf<"window">, recording: unknown): Float32Array[] {
  const data = steps(spec, recording);
  const channels = spec.channels.length;
  const length = data.length / channels;
  if (length < spec.length) {
    throw new InputError(`The recording has ${length} steps, but one window takes ${spec.length}.`);
  }
  return Array.from({ length: Math.floor((length - spec.length) / spec.stride) + 1 }, (_, i) =>
    data.subarray(i * spec.stride * channels, (i * spec.stride + spec.length) * channels),
  );
}

/** The values of [steps, channels], from a sample that is flat or has its channels on either axis. */
function steps(spec: InputOf<"window">, sample: unknown): Float32Array {
  const x = numbers(sample, "float32");
  const data = x.data as Float32Array;
  const channels = spec.channels.length;
  const [rows, columns = 0] = x.shape;
  const mayBeFlat = channels === 1 || ArrayBuffer.isView(sample);
  if (x.shape.length === 1 && mayBeFlat && data.length % channels === 0) return data;
  if (x.shape.length === 2 && columns === channels) return data;
  if (x.shape.length === 2 && rows === channels) return transposed(data, channels, columns);
  throw new InputError(`The sample has the shape [${x.shape}], but this model takes [${spec.length},${channels}].`);
}

function transposed(data: Float32Array, rows: number, columns: number): Float32Array {
  return data.map((_, i) => data[(i % rows) * columns + Math.floor(i / rows)] as number);
}
