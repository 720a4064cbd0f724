/** The pad: draw on it, or see the chosen photo in it. */

import { InputError, type Sample } from "../src/index.js";
import type { InputOf } from "../src/manifest.js";
import { inkOnPaper, type Point, render } from "./digit.js";
import { byId, say } from "./dom.js";

/** Takes a function, so that a sample that cannot be read is reported like any other failure. */
export type OnSample = (read: () => Promise<{ sample: Sample; bytes: number }>) => void;

// Long enough to start a digit's second stroke, so that half a digit is seldom sent.
const PAUSE_MS = 600;
const PAPER_PIXELS = 256;

const canvas = byId<HTMLCanvasElement>("pad");
const context = canvas.getContext("2d") as CanvasRenderingContext2D;
let pause: ReturnType<typeof setTimeout> | undefined;

export function closePad(): void {
  clearTimeout(pause);
  byId("image").hidden = true;
}

export function openPad(name: string, input: InputOf<"image">, onSample: OnSample, onClear: () => void): void {
  const drawable = input.width === input.height && input.width <= 32;
  let points: Point[] = [];
  const wipe = (hint = "") => {
    clearTimeout(pause);
    points = [];
    // Setting a size also clears the canvas and its styles.
    [canvas.width, canvas.height] = [canvas.clientWidth * 2, canvas.clientHeight * 2];
    say("hint", hint);
  };
  const clear = () => {
    wipe(drawable ? "Draw a digit" : "Take or choose a photo");
    onClear();
  };

  const trace = (event: PointerEvent, from?: Point) => {
    const [x, y] = [(event.offsetX * canvas.width) / canvas.clientWidth, event.offsetY * 2];
    const [x0, y0] = from ?? [x, y];
    const steps = Math.ceil(Math.hypot(x - x0, y - y0)) || 1;
    for (let i = 1; i <= steps; i++) points.push([x0 + ((x - x0) * i) / steps, y0 + ((y - y0) * i) / steps]);
    Object.assign(context, { strokeStyle: "white", lineWidth: 30, lineCap: "round" });
    context.stroke(new Path2D(`M${x0} ${y0}L${x + 0.01} ${y}`));
  };
  canvas.onpointerdown = (event) => {
    if (!drawable || !event.isPrimary) return;
    if (!points.length) wipe();
    clearTimeout(pause);
    canvas.setPointerCapture(event.pointerId);
    trace(event);
  };
  const drawing = (event: PointerEvent) => drawable && event.isPrimary && points.length > 0;
  canvas.onpointermove = (event) => {
    if (drawing(event) && canvas.hasPointerCapture(event.pointerId)) trace(event, points.at(-1));
  };
  canvas.onlostpointercapture = (event) => {
    if (!drawing(event)) return;
    pause = setTimeout(() => {
      const pixels = render({ points, thickness: 0 }, input.width);
      onSample(async () => ({ sample: pixels, bytes: pixels.data.length }));
    }, PAUSE_MS);
  };

  const choose = async (file: File) => {
    wipe();
    const bitmap = await createImageBitmap(file).catch(() => {
      throw new InputError(`${file.name} is damaged, or in a format that this browser cannot read. Try a JPEG.`);
    });
    const scale = Math.min(canvas.width / bitmap.width, canvas.height / bitmap.height);
    const [width, height] = [bitmap.width * scale, bitmap.height * scale];
    context.drawImage(bitmap, (canvas.width - width) / 2, (canvas.height - height) / 2, width, height);
    // A manifest does not say what its images show, so only a model's name can tell that they are digits.
    const ink = drawable && /digit/i.test(name) ? inkOnPaper(thumbnail(bitmap)) : undefined;
    bitmap.close();
    return { sample: ink ? render(ink, input.width) : file, bytes: file.size };
  };
  for (const picker of [byId<HTMLInputElement>("camera"), byId<HTMLInputElement>("photo")]) {
    picker.onchange = () => {
      const file = picker.files?.[0];
      if (file) onSample(() => choose(file));
      picker.value = "";
    };
  }

  byId("clear").onclick = clear;
  byId("image").hidden = false;
  canvas.classList.toggle("drawable", drawable);
  clear();
}

function thumbnail(bitmap: ImageBitmap): ImageData {
  const scale = PAPER_PIXELS / Math.max(bitmap.width, bitmap.height);
  const [width, height] = [Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale)];
  const small = new OffscreenCanvas(width, height).getContext("2d") as OffscreenCanvasRenderingContext2D;
  Object.assign(small, { fillStyle: "white", imageSmoothingQuality: "high" }).fillRect(0, 0, width, height);
  small.drawImage(bitmap, 0, 0, width, height);
  return small.getImageData(0, 0, width, height);
}
