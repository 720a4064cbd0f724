/** A job as the client sees it. */

import * as v from "valibot";
import { byName } from "./bytes.js";
import { JobError, ServiceError, WaitTimeout } from "./errors.js";
import { type Result, resultSchema } from "./results.js";
import { applyEach, applyScores, type DeviceScores } from "./scores.js";
import { type Call, sleep, type Transport } from "./transport.js";

// Time for the answer to a wait to come back.
const GRACE_MS = 2000;

const text = v.string();
export const jobSchema = v.object({
  id: text,
  status: text,
  model: text,
  version: v.number(),
  head: text,
  head_id: v.nullish(text, null),
  heads: v.nullish(byName(v.nullable(text)), null),
  gallery: v.nullish(text, null),
  extractor: text,
  reference: v.nullable(text),
  error: v.nullable(text),
  results: v.nullable(v.array(resultSchema)),
  created_at: text,
  ended_at: v.nullable(text),
  expires_at: v.nullable(text),
});

export type JobDocument = v.InferOutput<typeof jobSchema>;

const feedbackSchema = v.object({ head: text, answers: v.number(), right: v.nullable(v.number()) });
/** How many true answers were recorded, and how many of those the head got right. */
export type Feedback = v.InferOutput<typeof feedbackSchema>;

export const jobPath = (id: string): string => `/v1/jobs/${encodeURIComponent(id)}`;

/** A call that the server may hold open until the job ends, or until the deadline. */
export const waiting = (call: Call): Call => ({
  ...call,
  waitUntil: call.deadline,
  deadline: call.deadline + GRACE_MS,
});

export class Job {
  // Truly private, so that logging a job or saving it as JSON cannot reveal the key.
  readonly #transport: Transport;
  readonly #scores?: DeviceScores;
  /** The job as the server last described it. Its results have the device's scores, where those apply. */
  document: JobDocument;

  constructor(document: JobDocument, transport: Transport, scores?: DeviceScores) {
    this.#transport = transport;
    this.#scores = scores;
    this.document = this.rescored(document);
  }

  get id(): string {
    return this.document.id;
  }

  get status(): string {
    return this.document.status;
  }

  /** The results, once the job has succeeded. Throws JobError if it ends another way, or WaitTimeout. */
  async wait({ timeoutMs }: { timeoutMs?: number } = {}): Promise<Result[]> {
    const deadline = this.#transport.deadline(timeoutMs);
    while (!this.document.ended_at) {
      const asked = performance.now();
      if (asked >= deadline) throw new WaitTimeout(this.id, this.status);
      await this.update("", waiting({ deadline }));
      // A server with too many parked requests answers at once, and must not be asked again as quickly.
      if (!this.document.ended_at) await sleep(Math.min(asked + 1000, deadline) - performance.now());
    }
    if (this.status === "succeeded") return this.document.results ?? [];
    throw new JobError(`Job ${this.id} ended as ${this.status}. ${this.document.error ?? ""}`.trim());
  }

  refresh(): Promise<this> {
    return this.update("");
  }

  /** Cancel the job, unless it has ended. This needs a server key. */
  cancel(): Promise<this> {
    return this.update("?erase=false", this.deletion());
  }

  /** Remove the job from the server, with its results and any webhook not yet delivered. This needs a server key. */
  async erase(): Promise<void> {
    if (!this.document.ended_at) await this.cancel();
    await this.#transport.request(jobPath(this.id), v.null(), this.deletion()).catch((error) => {
      // An earlier try may have erased it, and lost the answer.
      if (!(error instanceof ServiceError && error.status === 404)) throw error;
    });
  }

  /** Report each row's true label, list of tags or numbers. Null is not known or, for a gallery, a stranger. */
  feedback(labels: readonly unknown[], { head }: { head?: string } = {}): Promise<Feedback> {
    return this.#transport.request(`${jobPath(this.id)}/feedback`, feedbackSchema, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ labels, head }),
      deadline: this.#transport.deadline(),
    });
  }

  private deletion(): Call {
    return { method: "DELETE", deadline: this.#transport.deadline() };
  }

  private async update(query: string, call?: Call): Promise<this> {
    this.document = this.rescored(await this.#transport.request(jobPath(this.id) + query, jobSchema, call));
    return this;
  }

  private rescored(document: JobDocument): JobDocument {
    const { head_id, heads, results } = document;
    const scores = this.#scores;
    if (!scores || !results) return document;
    return { ...document, results: heads ? applyEach(scores, heads, results) : applyScores(scores, head_id, results) };
  }
}
