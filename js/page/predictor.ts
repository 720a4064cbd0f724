/** One model on the page: takes its input, and shows the answer to that input and to no other. */

import { bytesToHex, randomBytes } from "@noble/hashes/utils.js";
import { type Features, type Input, type Job, type Model, ServiceError, WaitTimeout } from "../src/index.js";
import { rowBytes } from "../src/wire.js";
import { maySend, noteTerms, withdrawQuestion } from "./consent.js";
import { openForm } from "./form.js";
import { VersionChanged } from "./messages.js";
import { Pad } from "./pad.js";
import type { Panel, Reading } from "./panel.js";
import { SoundPanel } from "./sound.js";
import { clearStatus, showBusy, showError, showNotice } from "./status.js";
import { Teacher } from "./teacher.js";
import * as view from "./view.js";

const SHOWN_LABELS = 3;
// The most that one job may ask.
const MOST_HEADS = 64;
const OWN_HEADING = "Among your own things";
const ANSWER_MS = 15_000;

/** The work on one input. A retry or a second tap continues it, and so makes no second job. */
class Prediction {
  readonly withdrawal = new AbortController();
  id = bytesToHex(randomBytes(16));
  running = false;
  reading?: Reading;
  delivery: view.Delivery = "not sent";
  /** By idempotency key. */
  readonly jobs = new Map<string, Job>();

  /** Wait for a step, and stop there if the input has changed meanwhile. */
  async step<T>(work: Promise<T>): Promise<T> {
    const result = await work;
    this.withdrawal.signal.throwIfAborted();
    return result;
  }
}

export class Predictor {
  private prediction = new Prediction();
  private input: Input;
  private panel: Panel;
  private readonly teacher?: Teacher;

  constructor(
    private readonly model: Model,
    private readonly onFailure: (error: unknown) => void,
  ) {
    noteTerms(model);
    view.showModel(model);
    this.input = model.extractor.input;
    this.panel = this.openPanel();
    if (model.canEnroll) this.teacher = new Teacher(model, () => this.withdraw());
  }

  close(): void {
    this.withdraw();
    this.panel.close();
    this.teacher?.close();
    void this.model.release();
  }

  private openPanel(): Panel {
    const { input, model } = this;
    const events = { onChange: () => this.withdraw(), onSubmit: () => void this.predict() };
    if (input.kind === "audio") return new SoundPanel(model.name, input, events);
    return input.kind === "image" ? new Pad(model.name, input, events) : openForm(model.name, input, events);
  }

  private withdraw(): void {
    this.prediction.withdrawal.abort();
    this.prediction = new Prediction();
    withdrawQuestion();
    clearStatus();
    view.clearPrediction();
  }

  private async predict(): Promise<void> {
    const { prediction } = this;
    if (prediction.running) return;
    prediction.running = true;
    try {
      await this.run(prediction);
    } catch (error) {
      if (prediction === this.prediction && !this.followNewInput()) this.fail(prediction, error);
    } finally {
      prediction.running = false;
    }
  }

  private async run(prediction: Prediction): Promise<void> {
    const { model } = this;
    const started = performance.now();
    view.clearAnswers();
    showBusy("Working on this device…");
    prediction.reading ??= await prediction.step(this.panel.read());
    const { sample, bytes } = prediction.reading;
    const preview = async () => {
      const [features] = await prediction.step(model.extract([sample]));
      view.showFeatures(features as Features, bytes, rowBytes(model.extractor.features));
      view.showDelivery(prediction.delivery);
    };
    await preview();
    if (this.teacher?.teaching) return this.teacher.take(sample);
    const deviceMs = performance.now() - started;

    // An older version may still be served, so only asking shows that there is a newer one.
    showBusy("Contacting the server…");
    const { sequence } = model;
    await prediction.step(model.refresh());
    view.showModel(model);
    if (this.followNewInput()) return;
    if (model.sequence !== sequence) {
      prediction.delivery = "not sent";
      await preview();
    }

    const agreed = model.sequence;
    const own = this.teacher !== undefined && (await prediction.step(this.teacher.knowsAnything()));
    clearStatus();
    if (!(await prediction.step(maySend(model)))) {
      return showNotice("Nothing was sent.", { label: "Predict", run: () => void this.predict() });
    }
    showBusy("Sending…");
    const sent = performance.now();
    const job = await prediction.step(this.submit(prediction, agreed, own));
    showBusy("Waiting for the answer…");
    const [result] = await prediction.step(job.wait({ timeoutMs: ANSWER_MS }));
    clearStatus();
    const byHead = own && result ? { [OWN_HEADING]: result } : (result?.heads ?? {});
    const answers = Object.entries(byHead).map(([head, result]) => ({
      head,
      result,
      names: model.outputs[head]?.names,
    }));
    view.showAnswers(answers, deviceMs, performance.now() - sent);
  }

  /** The job that searches the person's `own` things or else asks every head, on the version that the person agreed to. */
  private async submit(prediction: Prediction, agreed: number, own: boolean): Promise<Job> {
    const { model } = this;
    const idempotencyKey = `${prediction.id}-${agreed}-${own}`;
    const onSend = () => {
      prediction.withdrawal.signal.throwIfAborted();
      // The client takes up a new version by itself when the old one is retired.
      if (model.sequence !== agreed) throw new VersionChanged("The model has just been updated.");
      if (prediction.delivery === "not sent") this.setDelivery(prediction, "not confirmed");
    };
    const asked = own ? { gallery: "own" } : { heads: model.heads.slice(0, MOST_HEADS) };
    const options = { ...asked, topK: SHOWN_LABELS, idempotencyKey, onSend };
    const { sample } = prediction.reading as Reading;
    const job = prediction.jobs.get(idempotencyKey) ?? (await prediction.step(model.submit([sample], options)));
    prediction.jobs.set(idempotencyKey, job);
    this.setDelivery(prediction, "sent");
    return job;
  }

  private setDelivery(prediction: Prediction, delivery: view.Delivery): void {
    prediction.delivery = delivery;
    view.showDelivery(delivery);
  }

  /** If a new version takes other input, show its panel and say so. Returns whether it does. */
  private followNewInput(): boolean {
    const { input } = this.model.extractor;
    if (JSON.stringify(input) === JSON.stringify(this.input)) return false;
    this.withdraw();
    this.panel.close();
    this.teacher?.dropLesson();
    this.input = input;
    this.panel = this.openPanel();
    view.showModel(this.model);
    showNotice("The model was updated, and takes other input. Check yours first.", {
      label: "Predict",
      run: () => void this.predict(),
    });
    return true;
  }

  private fail(prediction: Prediction, error: unknown): void {
    const mayStillAnswer = error instanceof WaitTimeout || (error instanceof ServiceError && error.passing);
    // A job that ended badly would only give the same failure again.
    if (!mayStillAnswer) prediction.id = bytesToHex(randomBytes(16));
    showError(error, () => void this.predict());
    this.onFailure(error);
  }
}
