/** A model on the device: its verified extractor, and the jobs that it submits. */

import { bytesToHex, randomBytes } from "@noble/hashes/utils.js";
import type { Bytes } from "./bytes.js";
import { InputError, ServiceError } from "./errors.js";
import { type Extraction, type Extractor, several } from "./extractor.js";
import {
  type EnrollOptions,
  type EntriesOptions,
  type Entry,
  type ForgetOptions,
  Galleries,
  type GalleryOptions,
  OWN,
  outdatedLabels,
  type VerifyOptions,
} from "./galleries.js";
import type { Sample } from "./inputs/feeds.js";
import { Job, jobSchema, waiting } from "./job.js";
import { type Loaded, load, modelPath, type Source } from "./loader.js";
import type { Result } from "./results.js";
import type { Output, Verdict } from "./signing.js";
import { bitsOf, encode, type Features, rowBytes } from "./wire.js";

const JOB_ROWS = 256;
const JOB_BYTES = 1 << 20;
// The server's limit on the scores in all of a job's results.
const JOB_SCORES = 50_000;
const DEFAULT_TOP_K = 5;
const JOBS_IN_FLIGHT = 4;

export interface PredictOptions {
  head?: string;
  /** Several heads, in place of `head`. A result then has each one's under `heads`. */
  heads?: readonly string[];
  /** A live gallery to search, in place of a head: "own", or one that the key's subjects share. */
  gallery?: string;
  /** With a server key, whom the job is for. */
  subject?: string;
  topK?: number;
  /** "bulk" lets other jobs go first. */
  priority?: "normal" | "bulk";
  /** For each job, retries included. */
  timeoutMs?: number;
  /** Shown a copy of exactly what is about to leave the device. It may throw to stop that. */
  onSend?: (sending: { features: Features[]; body: Bytes }) => void;
}

export interface SubmitOptions extends PredictOptions {
  webhookUrl?: string;
  reference?: string;
  /** The job expires if it has not started by then. */
  deadlineSeconds?: number;
  idempotencyKey?: string;
}

/** `label` makes a search a verification. */
type JobOptions = SubmitOptions & { label?: string };

export class Model {
  readonly name: string;
  readonly #source: Source;
  readonly #galleries: Galleries;
  private refreshing?: Promise<void>;
  // Extractions in progress, which an extractor that is replaced must outlive.
  private readonly extracting = new Set<Promise<unknown>>();

  constructor(
    source: Source,
    private loaded: Loaded,
  ) {
    this.name = source.name;
    this.#source = source;
    this.#galleries = new Galleries(source.transport, source.name);
  }

  get extractor(): Extractor {
    return this.loaded.extractor;
  }

  /** The id of the extractor's bundle, as jobs and entries name it. */
  get extractorId(): string {
    return this.loaded.statement.extractor;
  }

  /** Whether the model has live galleries, and the server lets this key or token enrol in one. */
  get canEnroll(): boolean {
    return this.loaded.canEnroll;
  }

  /** The names of the model's heads. A job that names none gets the first. */
  get heads(): readonly string[] {
    return this.loaded.heads;
  }

  /** What each head answers with, by its name. */
  get outputs(): Readonly<Record<string, Output>> {
    return this.loaded.outputs;
  }

  /** The signed number that rises each time a version is made current. `minSequence` pins it. */
  get sequence(): number {
    return this.loaded.statement.sequence;
  }

  /** The most that one sample's features can tell the server. */
  get bits(): number {
    return bitsOf(this.extractor.features);
  }

  /** What the publisher's audit found. */
  get verdict(): Verdict {
    return this.loaded.statement.verdict;
  }

  /** The largest leak that the audit allowed, in points of balanced accuracy. Null if the statement gives none. */
  get limit(): number | null {
    return this.loaded.statement.limit;
  }

  /** The private labels that the audit tested. */
  get private(): readonly string[] {
    return this.loaded.statement.private;
  }

  /** Take up the model's newest extractor. */
  refresh(): Promise<void> {
    this.refreshing ??= this.replace().finally(() => {
      this.refreshing = undefined;
    });
    return this.refreshing;
  }

  /** The features that `submit` would send. This needs no network. */
  async extract(samples: Iterable<Sample>): Promise<Features[]> {
    return (await this.run(samples)).features;
  }

  /** The result for one array, window, image, text or row. */
  async predict(sample: Sample, options: PredictOptions = {}): Promise<Result> {
    return (await this.results([sample], options))[0] as Result;
  }

  /** A result for each sample, in order. They go as many-row jobs, several at once. */
  async predictMany(samples: Iterable<Sample>, options: PredictOptions = {}): Promise<Result[]> {
    const all = [...several(samples)];
    const rows = this.jobRows(options);
    const parts: Result[][] = [];
    let next = 0;
    const sendParts = async () => {
      for (let part = next++; part * rows < all.length; part = next++) {
        parts[part] = await this.results(all.slice(part * rows, (part + 1) * rows), options);
      }
    };
    await Promise.all(Array.from({ length: JOBS_IN_FLIGHT }, sendParts)).finally(() => {
      // After a failure, no further job is started.
      next = Infinity;
    });
    return parts.flat();
  }

  /** Queue one job with a row for each sample. */
  async submit(samples: Iterable<Sample>, options: SubmitOptions = {}): Promise<Job> {
    return (await this.send([...several(samples)], options, false)).job;
  }

  /** Add an entry to a live gallery for each sample: all of them, or none. Returns the new entries' ids. */
  async enroll(samples: Iterable<Sample>, options: EnrollOptions): Promise<string[]> {
    const all = [...several(samples)];
    const key = idempotencyKey(options);
    if (!all.length) throw new InputError("Enrolling needs one or more samples.");
    return this.withServingExtractor(async ({ statement }) =>
      this.#galleries.enroll(statement.extractor, await this.extract(all), key, options),
    );
  }

  /** Compare a sample with one label's entries only. The result's `match` says whether the claim holds. */
  async verify(sample: Sample, options: VerifyOptions): Promise<Result> {
    // Without it the job would be a search, and a match with anything would pass for the claim.
    if (typeof options?.label !== "string") throw new InputError("verify needs the label that is claimed.");
    return (await this.results([sample], { ...options, gallery: options.gallery ?? OWN }))[0] as Result;
  }

  /** A live gallery's entries, from every extractor. */
  entries(options: EntriesOptions = {}): Promise<Entry[]> {
    return this.#galleries.entries(options);
  }

  /** The labels to enrol again, because all their entries are from another extractor than this model's. */
  async outdatedLabels(options: GalleryOptions = {}): Promise<string[]> {
    return outdatedLabels(await this.entries(options), this.extractorId);
  }

  /** Remove entries for good. Returns how many. */
  forget(options: ForgetOptions): Promise<number> {
    return this.#galleries.forget(options);
  }

  /** Free the extractor's memory. The model cannot be used afterwards. */
  release(): Promise<void> {
    return this.retire(this.extractor);
  }

  /** The most rows for one job, so that neither its features nor its results are too large. */
  private jobRows(options: PredictOptions): number {
    const heads = severalHeads(options) ?? [options.head ?? this.heads[0] ?? ""];
    const size = heads.reduce(
      (sum, head) => sum + (options.topK ?? DEFAULT_TOP_K) + (this.outputs[head]?.size ?? 0),
      0,
    );
    const most = Math.min(JOB_ROWS, JOB_BYTES / rowBytes(this.extractor.features), JOB_SCORES / size);
    // A topK that is no number must reach the server, which names it.
    return most >= 1 ? Math.floor(most) : 1;
  }

  private run(samples: Iterable<Sample>): Promise<Extraction> {
    const extraction = this.extractor.run(samples).finally(() => this.extracting.delete(extraction));
    this.extracting.add(extraction);
    return extraction;
  }

  private async retire(extractor: Extractor): Promise<void> {
    await Promise.allSettled(this.extracting);
    await extractor.release();
  }

  private async replace(): Promise<void> {
    const before = this.extractor;
    this.loaded = await load(this.#source, this.loaded);
    if (before !== this.extractor) await this.retire(before);
  }

  private async results(samples: Sample[], options: JobOptions): Promise<Result[]> {
    const { job, deadline } = await this.send(samples, options, true);
    const results = await job.wait({ timeoutMs: Math.max(0, deadline - performance.now()) });
    if (results.length === samples.length) return results;
    throw new ServiceError(`The server gave ${results.length} results for ${samples.length} samples.`, 200, "garbled");
  }

  private async send(samples: Sample[], options: JobOptions, wait: boolean): Promise<{ job: Job; deadline: number }> {
    const { transport } = this.#source;
    const key = idempotencyKey(options);
    if (!samples.length) throw new InputError("A job needs one or more samples.");
    const headers = { "Content-Type": "application/octet-stream", "Idempotency-Key": key };
    return this.withServingExtractor(async ({ statement, extractor }) => {
      const { features, scores } = await this.run(samples);
      const body = encode(features, extractor.features);
      options.onSend?.({ features, body: body.slice() });
      const path = `${modelPath(this.name)}/jobs?${query(statement.extractor, options)}`;
      const call = { method: "POST", headers, body, deadline: transport.deadline(options.timeoutMs) };
      const document = await transport.request(path, jobSchema, wait ? waiting(call) : call);
      return { job: new Job(document, transport, scores), deadline: call.deadline };
    });
  }

  /** Send with the loaded extractor, and again with the newest if the server no longer takes that one. */
  private async withServingExtractor<T>(send: (loaded: Loaded) => Promise<T>): Promise<T> {
    for (;;) {
      const { extractor } = this.loaded;
      try {
        return await send(this.loaded);
      } catch (error) {
        if (!(error instanceof ServiceError && ["retired", "unknown-extractor"].includes(error.kind))) throw error;
        if (this.extractor === extractor) await this.refresh();
        if (this.extractor === extractor) throw error;
      }
    }
  }
}

/** A request that timed out may still have been stored, so every try carries the same key. */
function idempotencyKey(options: { idempotencyKey?: string }): string {
  const key = options.idempotencyKey ?? bytesToHex(randomBytes(16));
  if (!/^[ -~]{1,255}$/.test(key)) throw new InputError("idempotencyKey must be 1 to 255 characters of ASCII.");
  return key;
}

function severalHeads({ heads }: PredictOptions): readonly string[] | undefined {
  if (heads == null || (Array.isArray(heads) && heads.length)) return heads;
  throw new InputError('`heads` takes a list of one or more names. For one head, pass head: "name".');
}

function query(extractor: string, options: JobOptions): string {
  const fields = {
    extractor,
    head: options.head,
    heads: severalHeads(options),
    gallery: options.gallery,
    label: options.label,
    subject: options.subject,
    top_k: options.topK,
    webhook_url: options.webhookUrl,
    reference: options.reference,
    deadline: options.deadlineSeconds,
    priority: options.priority,
  };
  return Object.entries(fields)
    .flatMap(([name, value]) => [value ?? []].flat().map((each) => `${name}=${encodeURIComponent(each)}`))
    .join("&");
}
