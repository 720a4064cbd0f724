/** Lists of jobs, in pages. */

import * as v from "valibot";
import type { Transport } from "./transport.js";

export interface JobFilter {
  subject?: string;
  model?: string;
  status?: "queued" | "running" | "succeeded" | "failed" | "canceled" | "expired";
  reference?: string;
  /** How many to fetch at a time, up to 1,000. */
  pageSize?: number;
}

const text = v.string();
const summarySchema = v.object({
  id: text,
  status: text,
  model: text,
  version: v.number(),
  head: text,
  subject: v.nullable(text),
  reference: v.nullable(text),
  rows: v.number(),
  error: v.nullable(text),
  created_at: text,
  ended_at: v.nullable(text),
  expires_at: v.nullable(text),
});
const pageSchema = v.object({ jobs: v.array(summarySchema), next_cursor: v.nullable(text) });

/** A job without its results, which `client.job(id)` has. */
export type JobSummary = v.InferOutput<typeof summarySchema>;

export async function* listJobs(transport: Transport, filter: JobFilter): AsyncGenerator<JobSummary> {
  const { subject, model, status, reference, pageSize } = filter;
  let cursor: string | null = null;
  do {
    const query: string = Object.entries({ subject, model, status, reference, limit: pageSize, cursor })
      .flatMap(([name, value]) => (value == null ? [] : `${name}=${encodeURIComponent(value)}`))
      .join("&");
    const page = await transport.request(`/v1/jobs?${query}`, pageSchema);
    yield* page.jobs;
    cursor = page.next_cursor;
  } while (cursor);
}
