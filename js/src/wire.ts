/** Features as they travel: rows of codes, in a byte each or packed into bits, or of little-endian float32 values. */

import type { Bytes } from "./bytes.js";
import { InputError } from "./errors.js";
import type { FeatureSpec } from "./manifest.js";

/** One sample's features. */
export type Features = Uint8Array | Float32Array;

/** The most information that one row can hold. */
export const bitsOf = ({ dim, levels }: FeatureSpec): number => dim * (levels ? Math.log2(levels) : 32);

/** The bits that one value takes on the wire. */
function codeBits({ levels, packed }: FeatureSpec): number {
  if (!levels) return 32;
  return packed ? 32 - Math.clz32(levels - 1) : 8;
}

export const rowBytes = (spec: FeatureSpec): number => Math.ceil((spec.dim * codeBits(spec)) / 8);

export function requireFinite(values: Float32Array): void {
  if (!values.every(Number.isFinite)) {
    throw new InputError("The extractor gave NaN or an infinity for a sample. Check the scale of its values.");
  }
}

/** The graph's values as features. The client does this, so that no graph can send more bits than it states. */
export function quantize(values: Float32Array, { levels }: FeatureSpec): Features {
  requireFinite(values);
  if (!levels) return values.slice();
  return Uint8Array.from(values, (value) => Math.min(Math.max(Math.floor(Math.fround(value + 0.5)), 0), levels - 1));
}

export function encode(rows: readonly Features[], spec: FeatureSpec): Bytes {
  const length = rowBytes(spec);
  const body = new Uint8Array(rows.length * length);
  rows.forEach((row, number) => {
    const view = new DataView(body.buffer, number * length, length);
    if (spec.levels) writeCodes(row, codeBits(spec), view);
    else for (const [at, value] of row.entries()) view.setFloat32(4 * at, value, true);
  });
  return body;
}

/** Each code takes `width` bits, the lowest first. Zeros fill the last byte. */
function writeCodes(codes: Features, width: number, view: DataView): void {
  let at = 0;
  let pending = 0;
  let pendingBits = 0;
  for (const code of codes) {
    pending |= code << pendingBits;
    pendingBits += width;
    if (pendingBits >= 8) {
      view.setUint8(at++, pending & 0xff);
      pending >>= 8;
      pendingBits -= 8;
    }
  }
  if (pendingBits) view.setUint8(at, pending);
}
