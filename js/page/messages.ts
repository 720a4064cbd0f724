/** The client's errors speak to a programmer. These words are for the person who holds the phone. */

import { FormatError, InputError, JobError, ServiceError, TrustError, WaitTimeout } from "../src/index.js";

/** A failure that the page found itself. Its message is already plain, and says what to change. */
export class PageError extends Error {}

/** The link's token or publisher is not usable. */
export class LinkError extends PageError {}

/** A new version arrived between the check for one and the sending. */
export class VersionChanged extends PageError {}

export function explain(error: unknown): string {
  if (error instanceof PageError) return error.message;
  if (error instanceof ServiceError) return explainRefusal(error);
  if (error instanceof WaitTimeout) return "The server has your request, but has not answered yet.";
  if (error instanceof JobError) return "The server could not work out an answer.";
  if (error instanceof TrustError) {
    return "This model could not be verified, so it was not used. Check the publisher's key, or ask for a new link.";
  }
  if (error instanceof FormatError) return "This model does not run in this browser. Update it, or try another.";
  if (error instanceof InputError) return "The model cannot use this input. Check it for mistakes.";
  return "Something went wrong on this page.";
}

function explainRefusal(error: ServiceError): string {
  if (error.kind === "token-expired") return "Your link has expired. Ask for a new one; your input is kept.";
  if (error.status === 401) return "Your link is not valid. Check that it was copied whole, or ask for a new one.";
  if (error.kind === "unknown-model") return "This model is no longer available.";
  if (error.kind === "gallery-full") return "The server holds as many of your things as it may. Forget some first.";
  if (error.kind === "too-many-non-matches") return "Too many of your inputs found no match. Try again later.";
  if (error.status === 429 || error.kind === "full") return "The server is busy.";
  if (error.passing || error.kind === "garbled") return "The server cannot be reached. Check your connection.";
  return "The server refused the request.";
}

/** Whether the same input and link could succeed another time. */
export function worthRetrying(error: unknown): boolean {
  if (error instanceof ServiceError) return error.status !== 401;
  return error instanceof VersionChanged || !(error instanceof PageError || error instanceof InputError);
}

/** Whether another token or publisher could help. */
export function blamesLink(error: unknown): boolean {
  if (error instanceof ServiceError) return error.status === 401;
  return error instanceof LinkError || error instanceof TrustError;
}
