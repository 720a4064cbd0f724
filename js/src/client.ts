/** The client's entry point. */

import * as v from "valibot";
import { Cache, type OnProgress } from "./cache.js";
import type { Demands } from "./demands.js";
import { InputError } from "./errors.js";
import type { Runtime } from "./extractor.js";
import { Job, jobPath, jobSchema } from "./job.js";
import { type JobFilter, type JobSummary, listJobs } from "./job_list.js";
import { load } from "./loader.js";
import { Model } from "./model.js";
import { parsePublishers } from "./signing.js";
import { defaultStorage, type Storage } from "./storage.js";
import { type Key, Transport } from "./transport.js";

export interface ClientOptions extends Demands {
  url: string;
  /** A server key, a token, or a function that gives or fetches a token, and is called again when that expires. */
  key: Key;
  /** One public key or several. Only `model()` needs it. */
  publisher?: string | readonly string[];
  /** The ONNX runtime's module. Only `model()` needs it. */
  runtime?: Runtime;
  /** IndexedDB in a browser and a folder in Node, unless given. */
  storage?: Storage;
  /** How long a call may take, retries included. */
  timeoutMs?: number;
}

/** Each demand here replaces the client's for this model. */
export interface ModelOptions extends Demands {
  /** Told how many bytes of the bundle have arrived. */
  onProgress?: OnProgress;
}

export interface TokenOptions {
  subject?: string;
  models?: readonly string[];
  ttlSeconds?: number;
  webhookUrl?: string;
  reference?: string;
  /** Whether it may enrol in, list and forget from its subject's own gallery. */
  enroll?: boolean;
  /** The shared galleries that it may search. */
  galleries?: readonly string[];
}

const listSchema = v.object({ models: v.array(v.object({ name: v.string() })) });
const tokenSchema = v.object({ token: v.string(), expires_at: v.string() });

/** Talks to one server. */
export class Client {
  readonly #options: ClientOptions;
  readonly #transport: Transport;
  readonly #publishers: Uint8Array[];

  constructor(options: ClientOptions) {
    this.#options = options;
    this.#transport = new Transport(options.url, options.key, options.timeoutMs ?? 30_000);
    this.#publishers = parsePublishers(options.publisher ?? []);
  }

  /** Fetch a model's statement and bundle, verify both, and run the bundle's self-test. */
  async model(name: string, options: ModelOptions = {}): Promise<Model> {
    const transport = this.#transport;
    const publishers = this.#publishers;
    const { runtime, storage } = this.#options;
    if (!publishers.length) {
      throw new InputError("There is no publisher to verify the model against. `cutlayer keys create` shows it.");
    }
    if (!runtime?.InferenceSession) {
      throw new InputError('There is no ONNX runtime. Pass `runtime`: import * as runtime from "onnxruntime-web".');
    }
    const cache = new Cache(storage ?? defaultStorage(), transport, name);
    const demands: Demands = {
      maxBits: options.maxBits ?? this.#options.maxBits,
      requireVerdict: options.requireVerdict ?? this.#options.requireVerdict,
      requirePrivate: options.requirePrivate ?? this.#options.requirePrivate,
      maxLimit: options.maxLimit ?? this.#options.maxLimit,
      minSequence: options.minSequence ?? this.#options.minSequence,
    };
    const source = { name, transport, cache, publishers, runtime, demands, onProgress: options.onProgress };
    return new Model(source, await load(source));
  }

  /** The names of the models that this key may use. */
  async models(): Promise<string[]> {
    return (await this.#transport.request("/v1/models", listSchema)).models.map(({ name }) => name);
  }

  /** Pick up a job by its id. */
  async job(id: string): Promise<Job> {
    return new Job(await this.#transport.request(jobPath(id), jobSchema), this.#transport);
  }

  /** The jobs of this key, or of this token's subject, newest first. Pages are fetched as they are needed. */
  jobs(filter: JobFilter = {}): AsyncGenerator<JobSummary> {
    return listJobs(this.#transport, filter);
  }

  /** Erase all that the service holds about a subject, and end its tokens. This needs a server key. */
  async eraseSubject(subject: string): Promise<void> {
    // fetch takes "." and ".." for steps in a path, however they are escaped.
    if (!subject || subject === "." || subject === "..") {
      throw new InputError('Name the subject to erase. For "." and "..", use the Python client.');
    }
    const call = { method: "DELETE", deadline: this.#transport.deadline() };
    await this.#transport.request(`/v1/subjects/${encodeURIComponent(subject)}`, v.null(), call);
  }

  /** Make a token for a device. This needs a server key. */
  async createToken(options: TokenOptions = {}): Promise<{ token: string; expires_at: string }> {
    const { subject, models, ttlSeconds, webhookUrl, reference, enroll, galleries } = options;
    return this.#transport.request("/v1/tokens", tokenSchema, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ subject, models, ttl: ttlSeconds, webhook_url: webhookUrl, reference, enroll, galleries }),
      deadline: this.#transport.deadline(),
    });
  }
}
