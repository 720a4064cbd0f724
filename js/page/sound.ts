/** The panel for sound. It takes a recording or a file, and can play that back. */

import { base64 } from "@scure/base";
import { InputError } from "../src/index.js";
import { atModelRate, clip } from "../src/inputs/audio.js";
import type { InputOf } from "../src/manifest.js";
import { byId, say } from "./dom.js";
import { PageError } from "./messages.js";
import { record, whyNoMicrophone } from "./microphone.js";
import type { Panel, PanelEvents, Reading } from "./panel.js";
import { forThisTab } from "./saved.js";
import { showError, showNotice } from "./status.js";

// A recording stops by itself this long after the model's own length, which leaves time to draw breath.
const SPARE_SECONDS = 3;
// A larger file does not fit the tab's storage.
const MOST_SAVED_BYTES = 1 << 21;

const button = byId<HTMLButtonElement>("record");
const player = byId<HTMLAudioElement>("player");

export class SoundPanel implements Panel {
  private file?: Blob;
  /** The recording in progress. Aborting it ends it, and it is used only while it is still this one. */
  private take?: AbortController;

  constructor(
    private readonly model: string,
    private readonly input: InputOf<"audio">,
    private readonly events: PanelEvents,
  ) {
    const picker = byId<HTMLInputElement>("sound-file");
    picker.onchange = () => this.chooseFile(picker);
    button.onclick = () => (this.take ? this.take.abort() : void this.record());
    button.hidden = Boolean(whyNoMicrophone());
    byId("sound").hidden = false;
    this.showIdle();
    this.restore(forThisTab.get<string>(`sound ${model}`));
  }

  async read(): Promise<Reading> {
    const { file, input } = this;
    if (!file) throw new PageError("Record a sound or choose a file first.");
    try {
      const sample = await atModelRate(input, file);
      // This is asked here because its refusals, unlike the client's others, already speak to the person.
      await clip(input, sample);
      return { sample, bytes: file.size };
    } catch (error) {
      throw error instanceof InputError ? new PageError(error.message) : error;
    }
  }

  close(): void {
    this.dropTake();
    this.show(undefined);
    byId("sound").hidden = true;
  }

  private async record(): Promise<void> {
    const take = new AbortController();
    this.take = take;
    this.replace(undefined);
    this.showState("Stop", "Waiting for the microphone…");
    const seconds = this.input.length / this.input.rate + SPARE_SECONDS;
    const onStart = () => this.take === take && this.showState("Stop", "Listening… Make the sound, then tap Stop.");
    try {
      const file = await record(seconds, take.signal, onStart);
      if (this.take === take && file) this.replace(file);
    } catch (error) {
      if (this.take === take) showError(error);
    } finally {
      if (this.take === take) this.dropTake();
    }
  }

  private dropTake(): void {
    this.take?.abort();
    this.take = undefined;
    this.showIdle();
  }

  private chooseFile(picker: HTMLInputElement): void {
    const file = picker.files?.[0];
    // Without this, choosing the same file again would go unnoticed.
    picker.value = "";
    if (!file) return;
    this.dropTake();
    this.replace(file);
  }

  /** Withdraw the last input's answer, and ask for this one's. */
  private replace(file: Blob | undefined): void {
    this.show(file);
    this.events.onChange();
    void this.save(file);
    if (file) this.events.onSubmit();
  }

  private async save(file: Blob | undefined): Promise<void> {
    forThisTab.set(`sound ${this.model}`, null);
    if (!file || file.size > MOST_SAVED_BYTES) return;
    const bytes = new Uint8Array(await file.arrayBuffer());
    if (this.file === file) forThisTab.set(`sound ${this.model}`, base64.encode(bytes));
  }

  /** Show the input from before a reload. It is not sent again unasked. */
  private restore(saved: string | undefined): void {
    if (!saved) return;
    this.show(new Blob([new Uint8Array(base64.decode(saved))]));
    showNotice("Your input is still here.", { label: "Predict", run: this.events.onSubmit });
  }

  private show(file: Blob | undefined): void {
    this.file = file;
    // The microphone would otherwise hear the last recording.
    player.pause();
    URL.revokeObjectURL(player.src);
    if (file) player.src = URL.createObjectURL(file);
    player.hidden = !file;
  }

  private showIdle(): void {
    this.showState("Record", whyNoMicrophone() ?? "Record a sound, or choose a file.");
  }

  private showState(action: string, note: string): void {
    button.textContent = action;
    say("sound-note", note);
  }
}
