/** The publisher's signed statement of which extractor a model uses, and how a device checks it. */

import * as ed25519 from "@noble/ed25519";
import { sha512 } from "@noble/hashes/sha2.js";
import { base64, base64urlnopad } from "@scure/base";
import * as v from "valibot";
import { byName, parse } from "./bytes.js";
import { FormatError, InputError, reason, TrustError } from "./errors.js";

// The library's default hash is crypto.subtle, which a page on plain HTTP lacks.
ed25519.hashes.sha512 ??= sha512;

const hash = v.pipe(v.string(), v.regex(/^[0-9a-f]{64}$/));
const statementSchema = v.object({
  format: v.literal(1),
  model: v.string(),
  sequence: v.pipe(v.number(), v.safeInteger()),
  extractor: hash,
  bits: v.number(),
  verdict: v.picklist(["pass", "fail", "inconclusive", "unmeasured"]),
  release: hash,
  limit: v.nullish(v.number(), null),
  private: v.optional(v.array(v.string()), []),
});
const outputSchema = v.object({
  kind: v.string(),
  size: v.number(),
  shape: v.optional(v.array(v.number()), []),
  names: v.optional(v.array(v.string()), []),
});
export const signedSchema = v.object({
  statement: v.string(),
  signatures: v.array(v.string()),
  // Not signed: heads run on the server, so their names and outputs are its word.
  heads: v.optional(v.array(v.string()), []),
  outputs: v.optional(byName(outputSchema), {}),
  can_enroll: v.optional(v.boolean(), false),
});

export type Statement = v.InferOutput<typeof statementSchema>;
export type Verdict = Statement["verdict"];
/** What a head answers with. `size` is what a row's result counts toward a job's limit, besides its `topK`. */
export type Output = v.InferOutput<typeof outputSchema>;
export type Signed = v.InferOutput<typeof signedSchema>;

/** Read public keys from a list, or from text with commas or spaces between them. */
export function parsePublishers(publishers: string | readonly string[]): Uint8Array[] {
  const texts = typeof publishers === "string" ? publishers.split(/[\s,]+/).filter(Boolean) : publishers;
  return texts.map((text) => {
    if (/^clp_[\w-]{42}[AEIMQUYcgkosw048]$/.test(text)) return base64urlnopad.decode(text.slice(4));
    throw new InputError(
      "That is not a publisher's public key. One starts with clp_; `cutlayer keys create` shows it.",
    );
  });
}

/** Return the statement, if one of these publishers signed it for this model. */
export function verify(signed: Omit<Signed, "heads">, publishers: readonly Uint8Array[], model: string): Statement {
  if (!publishers.some((key) => signed.signatures.slice(0, 8).some((one) => holds(key, one, signed.statement)))) {
    throw new TrustError(
      `The statement for "${model}" is not signed by a pinned publisher. ` +
        "Check the publisher's key; if that is right, do not trust this server.",
    );
  }
  let statement: Statement;
  try {
    statement = parse(statementSchema, base64.decode(signed.statement));
  } catch (error) {
    throw new FormatError(`The statement for "${model}" needs a newer cutlayer: ${reason(error)}.`);
  }
  if (statement.model !== model) {
    throw new TrustError(`The server answered for "${model}" with a statement signed for "${statement.model}".`);
  }
  return statement;
}

function holds(key: Uint8Array, signature: string, statement: string): boolean {
  try {
    return ed25519.verify(base64.decode(signature), base64.decode(statement), key, { zip215: false });
  } catch {
    return false;
  }
}
