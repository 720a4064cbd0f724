export { Client, type ClientOptions, type ModelOptions, type TokenOptions } from "./client.js";
export type { Demands } from "./demands.js";
export { CutlayerError, FormatError, InputError, JobError, ServiceError, TrustError, WaitTimeout } from "./errors.js";
export type { Extractor, Runtime } from "./extractor.js";
export type {
  EnrollOptions,
  EntriesOptions,
  Entry,
  ForgetOptions,
  GalleryOptions,
  VerifyOptions,
} from "./galleries.js";
export type { Sound } from "./inputs/audio.js";
export type { Sample } from "./inputs/feeds.js";
export type { Pixels } from "./inputs/image.js";
export type { Feedback, Job, JobDocument } from "./job.js";
export type { JobFilter, JobSummary } from "./job_list.js";
export type { FeatureSpec, Input } from "./manifest.js";
export type { Model, PredictOptions, SubmitOptions } from "./model.js";
export type { Result, Scored, Values } from "./results.js";
export type { Output, Verdict } from "./signing.js";
export { folderStorage, memoryStorage, type Storage } from "./storage.js";
export { verifyWebhook, type WebhookEvent } from "./webhooks.js";
export type { Features } from "./wire.js";
