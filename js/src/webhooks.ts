/** Webhook signatures, as the Standard Webhooks specification defines them. */

import { hmac } from "@noble/hashes/hmac.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { base64 } from "@scure/base";
import { utf8 } from "./bytes.js";
import { InputError, TrustError } from "./errors.js";
import type { JobDocument } from "./job.js";

const TOLERANCE_SECONDS = 300;

export interface WebhookEvent {
  type: string;
  timestamp: string;
  data: JobDocument;
}

/** Return a webhook's event, or throw TrustError. `body` is the request's exact bytes, not parsed JSON. */
export function verifyWebhook(
  body: Uint8Array | ArrayBuffer | string,
  headers: Headers | Record<string, string | string[] | undefined>,
  secret: string,
): WebhookEvent {
  const key = keyOf(secret);
  const bytes = typeof body === "string" ? utf8(body) : body instanceof ArrayBuffer ? new Uint8Array(body) : body;
  if (!ArrayBuffer.isView(bytes)) throw new InputError("Pass the webhook's body as it came, not as parsed JSON.");
  const pairs = Symbol.iterator in headers ? [...(headers as Headers)] : Object.entries(headers);
  const lowered = new Map(pairs.map(([name, value]) => [name.toLowerCase(), [value].flat().join(" ")]));
  const [id, timestamp, given] = ["id", "timestamp", "signature"].map((name) => lowered.get(`webhook-${name}`));
  if (!id || !given || !/^\d+$/.test(timestamp ?? "")) {
    throw new TrustError("The webhook lacks a webhook-id, webhook-timestamp or webhook-signature header.");
  }
  if (Math.abs(Math.floor(Date.now() / 1000) - Number(timestamp)) > TOLERANCE_SECONDS) {
    throw new TrustError("The webhook's timestamp is over five minutes off. It may be a replay.");
  }
  const mac = hmac.create(sha256, key).update(utf8(`${id}.${timestamp}.`));
  const expected = `v1,${base64.encode(mac.update(bytes).digest())}`;
  if (!given.split(" ").some((candidate) => same(candidate, expected))) {
    throw new TrustError("The webhook's signature does not match. Check the secret, and pass the body's exact bytes.");
  }
  return JSON.parse(new TextDecoder().decode(bytes));
}

function keyOf(secret: string): Uint8Array {
  try {
    const key = base64.decode(secret.replace(/^whsec_/, ""));
    if (key.length) return key;
  } catch {
    // The message below is the one that helps, and it does not quote the secret.
  }
  throw new InputError("That is not a webhook secret. One starts with whsec_; `cutlayer keys create` shows it.");
}

/** Takes the same time wherever the two differ. */
function same(given: string, expected: string): boolean {
  let difference = given.length ^ expected.length;
  for (let i = 0; i < expected.length; i++) difference |= given.charCodeAt(i) ^ expected.charCodeAt(i);
  return difference === 0;
}
