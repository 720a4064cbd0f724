/** Photos as devices produce them, turned into upright RGB pixels. */

import { checkCanvas } from "../canvas.js";
import { InputError } from "../errors.js";
import type { InputOf } from "../manifest.js";
import type { Tensor } from "../tensor.js";

/** Upright rows of grey, RGB or RGBA bytes, as in a canvas's ImageData. */
export interface Pixels {
  data: Uint8Array | Uint8ClampedArray;
  width: number;
  height: number;
}

// Safari refuses a canvas of over 16 megapixels, so a photo goes through one in strips.
const STRIP_PIXELS = 1 << 21;

/** uint8 [height, width, 3] from pixels, or from whatever the browser decodes. */
export async function pixels(spec: InputOf<"image">, sample: unknown): Promise<Tensor> {
  if (typeof sample === "object" && sample !== null && "data" in sample) {
    const given = checked(sample as Pixels);
    return shrink(spec, given.width, given.height, [given]);
  }
  const bitmap = await decode(sample);
  try {
    checkCanvas();
    return shrink(spec, bitmap.width, bitmap.height, strips(bitmap));
  } finally {
    bitmap.close();
  }
}

function checked({ data, width, height }: Pixels): Pixels {
  const hasSize = Number.isInteger(width) && Number.isInteger(height) && width > 0;
  const isBytes = data instanceof Uint8Array || data instanceof Uint8ClampedArray;
  if (!hasSize || !isBytes || ![1, 3, 4].includes(data.length / (width * height))) {
    throw new InputError("Pixels are {data, width, height}, with 1, 3 or 4 bytes for each pixel in a Uint8Array.");
  }
  return { data, width, height };
}

async function decode(sample: unknown): Promise<ImageBitmap> {
  if (typeof createImageBitmap === "undefined") {
    throw new InputError("Only a browser can decode an image. Decode it yourself, and pass {data, width, height}.");
  }
  const source =
    sample instanceof Uint8Array || sample instanceof ArrayBuffer ? new Blob([sample as BlobPart]) : sample;
  try {
    // Training ignores colour profiles too.
    return await createImageBitmap(source as ImageBitmapSource, { colorSpaceConversion: "none" });
  } catch (error) {
    if (error instanceof TypeError) throw new InputError("This model takes an image: a file, a canvas or pixels.");
    throw new InputError(
      "The sample cannot be read as an image: it is damaged, or this browser does not know its format. Try a JPEG.",
    );
  }
}

function* strips(bitmap: ImageBitmap): Generator<Pixels> {
  const { width } = bitmap;
  const height = Math.min(bitmap.height, Math.ceil(STRIP_PIXELS / width));
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  if (!context) throw new InputError(`The image is ${width} pixels wide, which is too wide for this browser.`);
  context.fillStyle = "white";
  for (let top = 0; top < bitmap.height; top += height) {
    context.fillRect(0, 0, width, height);
    context.drawImage(bitmap, 0, -top);
    yield context.getImageData(0, 0, width, Math.min(height, bitmap.height - top));
  }
}

/** Lay pixels over white, and average square blocks as training does. A canvas's own scaling differs by browser. */
function shrink(spec: InputOf<"image">, width: number, height: number, parts: Iterable<Pixels>): Tensor {
  const block = Math.max(1, Math.floor(Math.min(width, height) / (2 * Math.max(spec.width, spec.height))));
  const [rows, columns] = [Math.ceil(height / block), Math.ceil(width / block)];
  const sums = new Uint32Array(rows * columns * 3);
  let y = 0;
  for (const { data, height: lines } of parts) {
    const lineBytes = data.length / lines;
    for (let from = 0; from < data.length; from += lineBytes, y++) {
      const firstSum = Math.floor(y / block) * columns * 3;
      addLine(data.subarray(from, from + lineBytes), lineBytes / width, block, sums, firstSum);
    }
  }
  const data = new Uint8Array(sums.length);
  for (let row = 0, at = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      // Blocks at the right and bottom edges may be smaller.
      const area = Math.min(block, height - row * block) * Math.min(block, width - column * block);
      for (const end = at + 3; at < end; at++) data[at] = Math.round((sums[at] as number) / area);
    }
  }
  return { dtype: "uint8", shape: [rows, columns, 3], data };
}

const overWhite = (value: number, alpha: number) =>
  alpha === 255 ? value : Math.round(255 - ((255 - value) * alpha) / 255);

/** Add one line of pixels to the sums of its blocks. This loop is most of the time that a photo takes. */
function addLine(line: Pixels["data"], channels: number, block: number, sums: Uint32Array, to: number): void {
  // A grey pixel's one byte stands for all three colours.
  const step = channels === 1 ? 0 : 1;
  for (let from = 0; from < line.length; to += 3) {
    let red = sums[to] as number;
    let green = sums[to + 1] as number;
    let blue = sums[to + 2] as number;
    for (const end = Math.min(from + block * channels, line.length); from < end; from += channels) {
      const alpha = channels === 4 ? (line[from + 3] as number) : 255;
      red += overWhite(line[from] as number, alpha);
      green += overWhite(line[from + step] as number, alpha);
      blue += overWhite(line[from + 2 * step] as number, alpha);
    }
    sums[to] = red;
    sums[to + 1] = green;
    sums[to + 2] = blue;
  }
}
