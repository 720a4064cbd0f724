/** What a device keeps for a model: the newest statement that it has verified, and that statement's bundle. */

import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";
import { type Bytes, digest, join, parse, utf8 } from "./bytes.js";
import { InputError, reason, ServiceError, TrustError } from "./errors.js";
import { type Signed, signedSchema } from "./signing.js";
import type { Storage } from "./storage.js";
import type { Call, Transport } from "./transport.js";

const MOST_BUNDLE_BYTES = 2 ** 30;
const PART_BYTES = 1 << 20;

export type OnProgress = (bytes: number) => void;

/** Going on without its statements, a device would forget the newest sequence and accept an older extractor. */
function unusable(error: unknown): never {
  throw new InputError(`The storage cannot be used: ${reason(error)}. Make room, or pass another as \`storage\`.`);
}

export class Cache {
  private readonly prefix: string;

  constructor(
    private readonly storage: Storage,
    private readonly transport: Transport,
    model: string,
  ) {
    this.prefix = bytesToHex(sha256(utf8(`${transport.url} ${model}`))).slice(0, 32);
  }

  async statement(): Promise<Signed | undefined> {
    const data = await this.storage.get(`${this.prefix}.statement`).catch(unusable);
    try {
      return data && parse(signedSchema, data);
    } catch {
      return undefined;
    }
  }

  async keep(signed: Signed): Promise<void> {
    await this.storage.set(`${this.prefix}.statement`, utf8(JSON.stringify(signed))).catch(unusable);
  }

  drop(id: string): Promise<void> {
    return this.storage.delete(`${this.prefix}.${id}.bundle`);
  }

  /** The bundle with this SHA-256, from storage or the server. */
  async bundle(id: string, onProgress?: OnProgress): Promise<Bytes> {
    const name = `${this.prefix}.${id}.bundle`;
    const kept = await this.storage.get(name);
    if (kept && (await digest(kept)) === id) return kept;
    // After a download that resumed, the fault may lie in the part from before.
    for (let tries = (await this.storage.get(`${id}.0.part`)) ? 2 : 1; tries > 0; tries--) {
      const data = await this.download(id, onProgress);
      if ((await digest(data)) !== id) continue;
      await this.save(name, data);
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
}
