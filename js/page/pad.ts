/** The panel for images. It shows the chosen photo, and takes a drawing where the bundle says so. */

import { base64 } from "@scure/base";
import type { InputOf } from "../src/manifest.js";
import { inkOfStrokes, render } from "./digit.js";
import { byId, say } from "./dom.js";
import { PageError } from "./messages.js";
import type { Panel, PanelEvents, Reading } from "./panel.js";
import { followPen, type Stroke } from "./pen.js";
import { decodePhoto, photoSample, smallCopy } from "./photo.js";
import { forThisTab } from "./saved.js";
import { showNotice } from "./status.js";
import { renderSymbol } from "./symbol.js";

/** A drawing, or a photo's small copy. */
interface Saved {
  strokes?: Stroke[];
  photo?: string;
}

const PEN_PIXELS = 15;
// Canvas pixels for each of the screen's, which keeps the pad sharp.
const DENSITY = 2;

const canvas = byId<HTMLCanvasElement>("pad");
const context = canvas.getContext("2d") as CanvasRenderingContext2D;

export class Pad implements Panel {
  private readonly drawable: boolean;
  private readonly dropStroke: () => void;
  private strokes: Stroke[] = [];
  private photo?: Blob;
  private drawingComplete = true;

  constructor(
    private readonly model: string,
    private readonly input: InputOf<"image">,
    private readonly events: PanelEvents,
  ) {
    this.drawable = input.drawing === "digit" || input.drawing === "symbol";
    const pen = {
      onStart: (stroke: Stroke) => this.addStroke(stroke),
      onMove: () => this.paintStrokes(),
      onRest: () => this.completeDrawing(),
    };
    this.dropStroke = followPen(canvas, this.drawable ? pen : undefined);
    for (const picker of [byId<HTMLInputElement>("camera"), byId<HTMLInputElement>("photo")]) {
      picker.onchange = () => this.choosePhoto(picker);
    }
    byId("clear").onclick = () => this.clear();
    canvas.classList.toggle("drawable", this.drawable);
    byId("image").hidden = false;
    this.restore(forThisTab.get<Saved>(`pad ${model}`) ?? {});
  }

  async read(): Promise<Reading> {
    const { photo, input } = this;
    if (photo) {
      const bitmap = await decodePhoto(photo);
      try {
        if (this.photo === photo) this.paintPhoto(bitmap);
        const sample = await photoSample(bitmap, input);
        if (this.photo === photo) this.save({ photo: smallCopy(bitmap) });
        return { sample, bytes: photo.size };
      } finally {
        bitmap.close();
      }
    }
    if (!this.strokes.length) throw new PageError(`${this.prompt} first.`);
    const ink = inkOfStrokes(this.strokes);
    const sample = input.drawing === "symbol" ? renderSymbol(ink.points, input.width) : render(ink, input.width);
    return { sample, bytes: sample.data.length };
  }

  close(): void {
    this.dropStroke();
    this.photo = undefined;
    byId("image").hidden = true;
  }

  private get prompt(): string {
    return this.drawable ? `Draw a ${this.input.drawing}` : "Take or choose a photo";
  }

  private clear(): void {
    this.dropStroke();
    this.empty();
    this.wipe(this.prompt);
  }

  private empty(): void {
    this.strokes = [];
    this.photo = undefined;
    this.save({});
    this.events.onChange();
  }

  private choosePhoto(picker: HTMLInputElement): void {
    const file = picker.files?.[0];
    // Without this, choosing the same file again would go unnoticed.
    picker.value = "";
    if (!file) return;
    this.clear();
    this.photo = file;
    this.events.onSubmit();
  }

  private addStroke(stroke: Stroke): void {
    if (this.drawingComplete || !this.strokes.length) this.empty();
    this.drawingComplete = false;
    this.strokes.push(stroke);
  }

  private completeDrawing(): void {
    this.drawingComplete = true;
    this.save({ strokes: this.strokes });
    this.events.onSubmit();
  }

  /** Show the input from before a reload. It is not sent again unasked. */
  private restore({ strokes, photo }: Saved): void {
    this.wipe(this.prompt);
    if (photo) {
      const copy = new Blob([new Uint8Array(base64.decode(photo.split(",")[1] ?? ""))]);
      this.photo = copy;
      void decodePhoto(copy).then((bitmap) => this.photo === copy && this.paintPhoto(bitmap));
    } else if (strokes && this.drawable) {
      this.strokes = strokes;
      this.paintStrokes();
    } else {
      return;
    }
    showNotice("Your input is still here.", { label: "Predict", run: this.events.onSubmit });
  }

  private save(saved: Saved): void {
    forThisTab.set(`pad ${this.model}`, saved);
  }

  private wipe(hint = ""): void {
    // Setting a size also clears the canvas and its styles.
    canvas.width = canvas.clientWidth * DENSITY;
    canvas.height = canvas.clientHeight * DENSITY;
    say("hint", hint);
  }

  private paintStrokes(): void {
    this.wipe();
    context.scale(DENSITY, DENSITY);
    Object.assign(context, { strokeStyle: "white", lineWidth: PEN_PIXELS, lineCap: "round", lineJoin: "round" });
    context.stroke(new Path2D(this.strokes.map((stroke) => `M${stroke.join("L")}`).join("")));
  }

  private paintPhoto(bitmap: ImageBitmap): void {
    this.wipe();
    const scale = Math.min(canvas.width / bitmap.width, canvas.height / bitmap.height);
    const [width, height] = [bitmap.width * scale, bitmap.height * scale];
    context.drawImage(bitmap, (canvas.width - width) / 2, (canvas.height - height) / 2, width, height);
  }
}
