/** From a model's name to an extractor that may be trusted. */

import { readBundle } from "./bundle.js";
import type { Cache, OnProgress } from "./cache.js";
import { checkDemands, type Demands } from "./demands.js";
import { ServiceError, TrustError } from "./errors.js";
import { Extractor, type Runtime } from "./extractor.js";
import { type Signed, type Statement, signedSchema, verify } from "./signing.js";
import type { Transport } from "./transport.js";
import { bitsOf } from "./wire.js";

// With a model in the cache, a device waits only this long for the server before it goes on without.
const OFFLINE_MS = 2000;

export interface Source {
  name: string;
  transport: Transport;
  cache: Cache;
  publishers: readonly Uint8Array[];
  runtime: Runtime;
  demands: Demands;
  onProgress?: OnProgress;
}

/** A verified statement, and the heads that came with it. */
interface Version {
  statement: Statement;
  heads: readonly string[];
  outputs: Signed["outputs"];
  canEnroll: boolean;
}

export interface Loaded extends Version {
  extractor: Extractor;
}

export const modelPath = (name: string): string => `/v1/models/${encodeURIComponent(name)}`;

/** Load the newest extractor. A first load, with no `current`, makes do with the cache when the server is away. */
export async function load(source: Source, current?: Loaded): Promise<Loaded> {
  const { name, transport } = source;
  const known = await newestKnown(source);
  const recentEnough = known && known.statement.sequence >= (source.demands.minSequence ?? 0);
  const fallback = recentEnough && !current ? known : undefined;
  let signed: Signed;
  try {
    const deadline = Math.min(transport.deadline(), fallback ? transport.deadline(OFFLINE_MS) : Infinity);
    signed = await transport.request(modelPath(name), signedSchema, { deadline });
  } catch (error) {
    if (fallback && error instanceof ServiceError && error.passing) return open(source, fallback);
    throw error;
  }
  const statement = verify(signed, source.publishers, name);
  if (statement.sequence < Math.max(known?.statement.sequence ?? 0, current?.statement.sequence ?? 0)) {
    throw new TrustError(
      `The server offers an older sequence of "${name}" than this device has seen. ` +
        "If its data was restored, the publisher must run `cutlayer models promote`.",
    );
  }
  const loaded = await open(source, versionOf(statement, signed), current);
  // Read again, since another tab may have seen a newer one during the download.
  const kept = (await newestKnown(source))?.statement;
  if (statement.sequence > (kept?.sequence ?? -1)) {
    await source.cache.keep(signed);
    if (kept && kept.extractor !== statement.extractor) await source.cache.drop(kept.extractor);
  }
  return loaded;
}

function versionOf(statement: Statement, { heads, outputs, can_enroll }: Signed): Version {
  return { statement, heads, outputs, canEnroll: can_enroll };
}

async function newestKnown({ cache, publishers, name }: Source): Promise<Version | undefined> {
  const signed = await cache.statement();
  try {
    return signed && versionOf(verify(signed, publishers, name), signed);
  } catch (error) {
    // It was signed by a key that this app no longer pins.
    if (error instanceof TrustError) return undefined;
    throw error;
  }
}

async function open(source: Source, version: Version, current?: Loaded): Promise<Loaded> {
  const { name } = source;
  const { statement } = version;
  checkDemands(source.demands, statement);
  if (current?.statement.extractor === statement.extractor) return { ...version, extractor: current.extractor };
  const bundle = readBundle(await source.cache.bundle(statement.extractor, source.onProgress));
  if (bitsOf(bundle.manifest.features) > statement.bits + 1e-6) {
    throw new TrustError(`The bundle of "${name}" sends more bits than its statement says.`);
  }
  return { ...version, extractor: await Extractor.open(bundle, source.runtime) };
}
