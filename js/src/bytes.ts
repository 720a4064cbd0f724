import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";
import * as v from "valibot";

export type Bytes = Uint8Array<ArrayBuffer>;

export const utf8 = (text: string): Bytes => new TextEncoder().encode(text);

/** SHA-256, in hex. */
export async function digest(data: Bytes): Promise<string> {
  // The native hash is many times faster, but a page on plain HTTP does not get it.
  const native = await globalThis.crypto?.subtle?.digest("SHA-256", data);
  return bytesToHex(native ? new Uint8Array(native) : sha256(data));
}

/** Read JSON of a known shape, or throw an error that says which field is wrong. */
export function parse<T>(schema: v.GenericSchema<unknown, T>, data: Uint8Array): T {
  const parsed = v.safeParse(schema, JSON.parse(new TextDecoder().decode(data) || "null"));
  if (parsed.success) return parsed.output;
  throw new Error(`${v.getDotPath(parsed.issues[0]) ?? "the document"}: ${parsed.issues[0].message}`);
}

export function join(chunks: Bytes[]): Bytes {
  const data = new Uint8Array(chunks.reduce((size, chunk) => size + chunk.length, 0));
  let at = 0;
  for (const chunk of chunks) {
    data.set(chunk, at);
    at += chunk.length;
  }
  return data;
}

/** An object whose keys are users' names. `v.record` would drop one such as "prototype". */
export function byName<Item>(item: v.GenericSchema<unknown, Item>): v.GenericSchema<unknown, Record<string, Item>> {
  return v.pipe(
    v.custom<object>((value) => typeof value === "object" && value !== null),
    v.transform((value): unknown => Object.entries(value)),
    v.array(v.tuple([v.string(), item])),
    v.transform((entries) => Object.fromEntries(entries)),
  );
}
