/** The root of cutlayer's errors. Each message names the cause and the way out. */
export class CutlayerError extends Error {
  override name = "CutlayerError";
}

/** A sample or an option is not usable. */
export class InputError extends CutlayerError {
  override name = "InputError";
}

/** A statement, bundle or webhook is not what was signed, or asks for more than the app allows. */
export class TrustError extends CutlayerError {
  override name = "TrustError";
}

/** A bundle is damaged, or in a format that this version does not know. */
export class FormatError extends CutlayerError {
  override name = "FormatError";
}

/** The server refused a request or could not be reached. `kind` is the last part of the problem's type. */
export class ServiceError extends CutlayerError {
  override name = "ServiceError";

  constructor(
    message: string,
    readonly status?: number,
    readonly kind = "unreachable",
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }

  /** Whether the same request may succeed later. */
  get passing(): boolean {
    return this.status === undefined || [408, 429, 500, 502, 503, 504].includes(this.status);
  }
}

/** A job ended without results. */
export class JobError extends CutlayerError {
  override name = "JobError";
}

/** The time ran out before the job ended. The job goes on, and can be waited for again. */
export class WaitTimeout extends CutlayerError {
  override name = "WaitTimeout";

  constructor(
    readonly jobId: string,
    status: string,
  ) {
    super(`Job ${jobId} is still ${status}. Wait again, or pick it up later by its id.`);
  }
}

export function reason(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  // Node's fetch says only "fetch failed", and keeps the reason in `cause`.
  return (error.cause instanceof Error && error.cause.message) || error.message;
}
