/** The client's entry point. */

import * as v from "valibot";
import { Cache, type OnProgress } from "./cache.js";
import { InputError } from "./errors.js";
import type { Runtime } from "./extractor.js";
import { Job, jobPath, jobSchema } from "./job.js";
import { load } from "./loader.js";
import { Model } from "./model.js";
import { parsePublishers } from "./signing.js";
import { defaultStorage, type Storage } from "./storage.js";
import { type Key, Transport } from "./transport.js";

export interface ClientOptions {
  url: string;
  /** A server key, a token, or a function that gives or fetches a token, and is called again when that expires. */
  key: Key;
  /** One public key or several. Only `model()` needs it. */
  publisher?: string | readonly string[];
  /** The ONNX runtime's module. Only `model()` needs it. */
  runtime?: Runtime;
  /** Refuse an extractor that sends more bits a sample. */
  maxBits?: number;
  /** IndexedDB in a browser and a folder in Node, unless given. */
  storage?: Storage;
  /** How long a call may take, retries included. */
  timeoutMs?: number;
}

export interface ModelOptions {
  maxBits?: number;
  /** Told how many bytes of the bundle have arrived. */
  onProgress?: OnProgress;
}

export interface TokenOptions {
  subject?: string;
  models?: readonly string[];
  ttlSeconds?: number;
  webhookUrl?: string;
  reference?: string;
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
  async model(name: string, { maxBits = this.#options.maxBits, onProgress }: ModelOptions = {}): Promise<Model> {
    const [transport, publishers, { runtime, storage }] = [this.#transport, this.#publishers, this.#options];
    if (!publishers.length) {
      throw new InputError("There is no publisher to verify the model against. `cutlayer keys create` shows it.");
    }
    if (!runtime?.InferenceSession) {
      throw new InputError('There is no ONNX runtime. Pass `runtime`: import * as runtime from "onnxruntime-web".');
    }
    const cache = new Cache(storage ?? defaultStorage(), transport, name);
    const source = { name, transport, cache, publishers, runtime, maxBits, onProgress };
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

  /** Make a token for a device. This needs a server key. */
  async createToken(options: TokenOptions = {}): Promise<{ token: string; expires_at: string }> {
    const { subject, models, ttlSeconds, webhookUrl, reference } = options;
    return this.#transport.request("/v1/tokens", tokenSchema, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ subject, models, ttl: ttlSeconds, webhook_url: webhookUrl, reference }),
      deadline: this.#transport.deadline(),
    });
  }
}
