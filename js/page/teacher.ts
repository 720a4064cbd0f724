/** Teaches a gallery model the person's own things: three examples of one, and then its name. */

import { outdatedLabels } from "../src/galleries.js";
import type { Model, Sample } from "../src/index.js";
import { maySend } from "./consent.js";
import { byId, make, say } from "./dom.js";
import { VersionChanged } from "./messages.js";
import { clearStatus, showBusy, showError, showNotice } from "./status.js";
import { showDelivery } from "./view.js";

const EXAMPLES = 3;

const startButton = byId<HTMLButtonElement>("teach");
const namingForm = byId<HTMLFormElement>("naming");
const nameField = byId<HTMLInputElement>("name");

/** The examples of one thing. They stay on the device until it is named. */
class Lesson {
  readonly examples: Sample[] = [];
  saving = false;
}

export class Teacher {
  private lesson?: Lesson;
  private labels: string[] = [];
  private outdated: string[] = [];
  private closed = false;

  /** `onChange` is told when the answer on the page may no longer hold. */
  constructor(
    private readonly model: Model,
    private readonly onChange: () => void,
  ) {
    startButton.onclick = () => this.setLesson(this.lesson ? undefined : new Lesson());
    namingForm.onsubmit = (event) => {
      event.preventDefault();
      void this.attempt(() => this.save());
    };
    byId("things").hidden = false;
    this.show();
    void this.attempt(() => this.list());
  }

  /** Whether the next input is an example, and not a question. */
  get teaching(): boolean {
    return this.lesson !== undefined;
  }

  /** Whether the person has taught anything that this version of the model can recognise. */
  async knowsAnything(): Promise<boolean> {
    await this.list();
    return this.labels.length > this.outdated.length;
  }

  /** Take an example. One more than is needed replaces the oldest. */
  take(example: Sample): void {
    const examples = this.lesson?.examples ?? [];
    examples.push(example);
    if (examples.length > EXAMPLES) examples.shift();
    clearStatus();
    this.show();
    byId(namingForm.hidden ? "lesson" : "naming").scrollIntoView({ block: "nearest" });
  }

  /** Forget the examples so far, which a new version of the model cannot take. */
  dropLesson(): void {
    this.lesson = undefined;
    this.show();
  }

  close(): void {
    this.closed = true;
    byId("things").classList.remove("teaching");
    byId("things").hidden = true;
  }

  private setLesson(lesson?: Lesson): void {
    this.lesson = lesson;
    nameField.value = "";
    this.onChange();
    this.show();
  }

  private async save(): Promise<void> {
    const { lesson } = this;
    const label = nameField.value.trim();
    if (!lesson || lesson.saving || !label) return;
    nameField.blur();
    lesson.saving = true;
    try {
      await this.enroll(lesson, label);
    } finally {
      lesson.saving = false;
    }
    await this.list();
  }

  private async enroll(lesson: Lesson, label: string): Promise<void> {
    const { model } = this;
    showBusy("Contacting the server…");
    await model.refresh();
    const agreed = model.sequence;
    clearStatus();
    if (!(await maySend(model)) || this.lesson !== lesson) return showNotice("Nothing was sent.");
    showBusy("Sending…");
    const onSend = () => {
      // The client takes up a new version by itself when the old one is retired.
      if (model.sequence !== agreed) throw new VersionChanged("The model has just been updated.");
      showDelivery("not confirmed");
    };
    // A second try after a lost answer then adds nothing.
    await model.enroll(lesson.examples, { label, distinct: true, onSend });
    if (this.closed) return;
    this.setLesson(undefined);
    showNotice(`Saved “${label}”. Now show it again, and see if it is recognised.`);
  }

  private async forget(label: string): Promise<void> {
    showBusy("Contacting the server…");
    await this.model.forget({ label });
    await this.list();
    if (this.closed) return;
    this.onChange();
    showNotice(`The server has forgotten “${label}”.`);
  }

  private async list(): Promise<void> {
    const entries = await this.model.entries();
    this.labels = [...new Set(entries.map(({ label }) => label))];
    this.outdated = outdatedLabels(entries, this.model.extractorId);
    this.show();
  }

  private async attempt(step: () => Promise<void>): Promise<void> {
    try {
      await step();
    } catch (error) {
      if (!this.closed) showError(error, () => void this.attempt(step));
    }
  }

  private show(): void {
    if (this.closed) return;
    const count = this.lesson?.examples.length;
    say("lesson", this.instruction(count));
    byId("things").classList.toggle("teaching", this.teaching);
    namingForm.hidden = count !== EXAMPLES;
    startButton.textContent = this.lesson ? "Cancel" : "Teach it something";
    startButton.classList.toggle("primary", !this.lesson);
    byId("taught").replaceChildren(...this.labels.map((label) => this.row(label)));
  }

  private instruction(examples?: number): string {
    if (examples === undefined) return this.labels.length ? "" : "It knows nothing of yours yet.";
    if (examples === EXAMPLES) return "Now name it. Only the name and the examples' features are sent.";
    return `Show it the same thing ${EXAMPLES} times, above. ${examples} of ${EXAMPLES} so far.`;
  }

  private row(label: string): HTMLElement {
    const stale = this.outdated.includes(label);
    const note = stale ? [make("span", { className: "note" }, " The model has changed. Teach this again.")] : [];
    const onclick = () => void this.attempt(() => this.forget(label));
    const button = make("button", { type: "button", ariaLabel: `Forget ${label}`, onclick }, "Forget");
    return make("li", {}, make("span", {}, label, ...note), button);
  }
}
