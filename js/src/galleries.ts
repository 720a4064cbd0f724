/** The calls that change and list a model's live galleries. A search is an ordinary job. */

import * as v from "valibot";
import { type Bytes, utf8 } from "./bytes.js";
import { modelPath } from "./loader.js";
import type { Transport } from "./transport.js";
import type { Features } from "./wire.js";

export const OWN = "own";

export interface GalleryOptions {
  /** "own", the default, is the subject's. Any other name is one that the key's subjects share. */
  gallery?: string;
  /** With a server key, whose "own" gallery is meant. */
  subject?: string;
  /** For each request, retries included. */
  timeoutMs?: number;
}

export interface EnrollOptions extends GalleryOptions {
  /** One label for all the samples, or one for each. */
  label: string | readonly string[];
  /** Leave out samples whose features their label already has. */
  distinct?: boolean;
  /** Enrolling again under the same key adds nothing. By default, a new key. */
  idempotencyKey?: string;
  /** Shown a copy of exactly what is about to leave the device. It may throw to stop that. */
  onSend?: (sending: { features: Features[]; body: Bytes }) => void;
}

export interface EntriesOptions extends GalleryOptions {
  label?: string;
}

/** Give one of the three. */
export interface ForgetOptions extends GalleryOptions {
  label?: string;
  id?: string;
  extractor?: string;
}

export interface VerifyOptions extends GalleryOptions {
  /** What the sample is claimed to be. */
  label: string;
}

const text = v.string();
const entrySchema = v.object({ id: text, label: text, extractor: text, created_at: text });
const pageSchema = v.object({ entries: v.array(entrySchema), next: v.nullable(text) });
const enrollmentSchema = v.object({ ids: v.array(text) });
const removalSchema = v.object({ removed: v.number() });

/** One enrolled sample. Only features from its `extractor` can match it. */
export type Entry = v.InferOutput<typeof entrySchema>;

export class Galleries {
  constructor(
    private readonly transport: Transport,
    private readonly model: string,
  ) {}

  async enroll(extractor: string, features: Features[], key: string, options: EnrollOptions): Promise<string[]> {
    const { label, subject, distinct } = options;
    const labels = typeof label === "string" ? { label } : { labels: label };
    const rows = features.map((row) => Array.from(row));
    const body = utf8(JSON.stringify({ extractor, features: rows, ...labels, subject, distinct }));
    options.onSend?.({ features, body: body.slice() });
    const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
    const call = { method: "POST", headers, body, deadline: this.transport.deadline(options.timeoutMs) };
    return (await this.transport.request(this.path(options, {}), enrollmentSchema, call)).ids;
  }

  async entries(options: EntriesOptions): Promise<Entry[]> {
    const { subject, label } = options;
    const entries: Entry[] = [];
    let after: string | undefined;
    do {
      const call = { deadline: this.transport.deadline(options.timeoutMs) };
      const page = await this.transport.request(this.path(options, { subject, label, after }), pageSchema, call);
      entries.push(...page.entries);
      after = page.next ?? undefined;
    } while (after);
    return entries;
  }

  async forget(options: ForgetOptions): Promise<number> {
    const { subject, label, id, extractor } = options;
    const call = { method: "DELETE", deadline: this.transport.deadline(options.timeoutMs) };
    const path = this.path(options, { subject, label, id, extractor });
    return (await this.transport.request(path, removalSchema, call)).removed;
  }

  private path({ gallery = OWN }: GalleryOptions, fields: Record<string, string | undefined>): string {
    const query = Object.entries(fields).flatMap(([name, value]) =>
      value == null ? [] : `${name}=${encodeURIComponent(value)}`,
    );
    return `${modelPath(this.model)}/galleries/${encodeURIComponent(gallery)}/entries?${query.join("&")}`;
  }
}

/** The labels that have entries, but none from this extractor. */
export function outdatedLabels(entries: readonly Entry[], extractor: string): string[] {
  const current = new Set(entries.filter((entry) => entry.extractor === extractor).map(({ label }) => label));
  return [...new Set(entries.map(({ label }) => label))].filter((label) => !current.has(label));
}
