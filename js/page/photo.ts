/** From a photo's file to a sample, and to a small copy to show and to keep. */

import { InputError, type Pixels } from "../src/index.js";
import { pixels } from "../src/inputs/image.js";
import type { InputOf } from "../src/manifest.js";
import { inkOnPaper, render } from "./digit.js";
import { make } from "./dom.js";
import { PageError } from "./messages.js";
import { renderSymbol } from "./symbol.js";

const COPY_SIDE = 1024;
// Ink is looked for in a picture that is at least twice this size.
const PAPER = { kind: "image", width: 96, height: 96 } as const;

export async function decodePhoto(photo: Blob): Promise<ImageBitmap> {
  try {
    // As the client decodes, so that the page gives the answer that an app would.
    return await createImageBitmap(photo, { colorSpaceConversion: "none" });
  } catch {
    throw new PageError("This photo is damaged, or in a format that this browser cannot read. Try a JPEG.");
  }
}

/** The photo reduced once, so that each head and each retry need not go through all of its pixels again. */
export async function photoSample(bitmap: ImageBitmap, input: InputOf<"image">): Promise<Pixels> {
  const drawn = input.drawing === "digit" || input.drawing === "symbol";
  const ink = drawn ? inkOnPaper(await reduced(bitmap, PAPER)) : undefined;
  if (!ink) return reduced(bitmap, input);
  return input.drawing === "symbol" ? renderSymbol(ink.points, input.width) : render(ink, input.width);
}

/** A JPEG in a data URL, small enough for the tab's storage. */
export function smallCopy(bitmap: ImageBitmap): string {
  const scale = Math.min(1, COPY_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = make("canvas", { width: Math.ceil(bitmap.width * scale), height: Math.ceil(bitmap.height * scale) });
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  context.fillStyle = "white";
  context.imageSmoothingQuality = "high";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", 0.95);
}

async function reduced(bitmap: ImageBitmap, size: InputOf<"image">): Promise<Pixels> {
  try {
    const { data, shape } = await pixels(size, bitmap);
    const [height = 0, width = 0] = shape;
    return { data: data as Uint8Array, width, height };
  } catch (error) {
    // What the client says of a photo is plain already.
    throw error instanceof InputError ? new PageError(error.message) : error;
  }
}
