/** What a device keeps: bundles by id, and the newest statement that it has verified for each model. */

import { type Bytes, digest, parse, utf8 } from "./bytes.js";
import { ServiceError, TrustError } from "./errors.js";
import { type Signed, signedSchema } from "./signing.js";
import type { Storage } from "./storage.js";
import type { Call, Transport } from "./transport.js";

const MOST_BUNDLE_BYTES = 2 ** 30;
const PART_BYTES = 1 << 20;

export type OnProgress = (bytes: number) => void;

export class Cache {
  constructor(
    private readonly storage: Storage,
    private readonly transport: Transport,
  ) {}

  async statement(model: string): Promise<Signed | undefined> {
    const data = await this.storage.get(await this.statementName(model));
    try {
      return data && parse(signedSchema, data);
    } catch {
      return undefined;
    }
  }

  async keep(model: string, signed: Signed): Promise<void> {
    await this.storage.set(await this.statementName(model), utf8(JSON.stringify(signed)));
  }

  /** The bundle with this SHA-256, from storage or the server. */
  async bundle(id: string, onProgress?: OnProgress): Promise<Bytes> {
    const kept = await this.storage.get(`${id}.bundle`);
    if (kept && (await digest(kept)) === id) return kept;
    // After a download that resumed, the fault may lie in the part from before.
    for (let tries = (await this.storage.get(`${id}.0.part`)) ? 2 : 1; tries > 0; tries--) {
      const data = await this.download(id, onProgress);
      if ((await digest(data)) !== id) continue;
      await this.save(`${id}.bundle`, data);
      return data;
    }
    throw new TrustError("The bundle's hash is not the one that the publisher signed. It was not run.");
  }

  /** Parts are stored under their offsets as they arrive, so a download also outlasts the app. */
  private async download(id: string, onProgress?: OnProgress): Promise<Bytes> {
    const name = (offset: number) => `${id}.${offset}.part`;
    const parts: string[] = [];
    let [chunks, size, saved, fresh] = [[] as Bytes[], 0, 0, 0];
    for (let part = await this.storage.get(name(0)); part?.length; part = await this.storage.get(name(size))) {
      parts.push(name(size));
      fresh = chunks.push(part);
      saved = size += part.length;
    }
    const flush = async () => {
      if (size === saved) return;
      parts.push(name(saved));
      await this.save(name(saved), join(chunks.slice(fresh)));
      [saved, fresh] = [size, chunks.length];
    };
    const discard = async () => {
      [chunks, size, saved, fresh] = [[], 0, 0, 0];
      await Promise.all(parts.splice(0).map((part) => this.storage.delete(part)));
    };

    const call: Call = { deadline: this.transport.deadline() };
    let furthest = size;
    await this.transport.persist(call, async () => {
      call.headers = size ? { Range: `bytes=${size}-` } : {};
      let first = true;
      try {
        for await (const { status, chunk } of this.transport.stream(`/v1/bundles/${id}`, call)) {
          if (first && status !== 206) await discard();
          first = false;
          chunks.push(chunk);
          size += chunk.length;
          if (size > MOST_BUNDLE_BYTES) throw new TrustError("The server is sending a bundle larger than any can be.");
          // A large bundle on a slow network may take long, so the deadline counts from the last progress.
          if (size > furthest) [furthest, call.deadline] = [size, this.transport.deadline()];
          if (size - saved >= PART_BYTES) await flush();
          onProgress?.(size);
        }
      } catch (error) {
        const overshot = error instanceof ServiceError && error.status === 416 && size > 0;
        await (overshot || error instanceof TrustError ? discard() : flush());
        throw overshot ? new ServiceError(error.message) : error;
      }
    });
    const data = join(chunks);
    await discard();
    return data;
  }

  /** A full disk costs the next start a download, and need not cost this one its model. */
  private save(name: string, data: Bytes): Promise<void> {
    return this.storage.set(name, data).catch(() => {});
  }

  private async statementName(model: string): Promise<string> {
    return `${await digest(utf8(`${this.transport.url} ${model}`))}.statement`;
  }
}

function join(chunks: Bytes[]): Bytes {
  const data = new Uint8Array(chunks.reduce((size, chunk) => size + chunk.length, 0));
  let at = 0;
  for (const chunk of chunks) {
    data.set(chunk, at);
    at += chunk.length;
  }
  return data;
}
