/** Decodes sound files: WAV here, so that Node can too, and every other format by the browser. */

import { InputError } from "../errors.js";
import type { Sound } from "./audio.js";

// A browser decodes a whole file into memory, where it takes twenty times its size or more.
const MOST_COMPRESSED_BYTES = 32 << 20;
// Opus, which phones record in, always has this rate.
const USUAL_RATE = 48_000;
// The rates at which every browser decodes.
const [LEAST_RATE, MOST_RATE] = [8000, 96_000];

const [INTEGERS, FLOATS, A_LAW, MU_LAW, EXTENSIBLE] = [1, 3, 6, 7, 0xfffe];
/** How to read one sample of a WAV file, by its format and its size in bytes. */
const WAV_SAMPLES: Record<string, (view: DataView, at: number) => number> = {
  [`${INTEGERS} 1`]: (view, at) => view.getUint8(at) / 2 ** 7 - 1,
  [`${INTEGERS} 2`]: (view, at) => view.getInt16(at, true) / 2 ** 15,
  [`${INTEGERS} 3`]: (view, at) => (view.getInt16(at + 1, true) * 256 + view.getUint8(at)) / 2 ** 23,
  [`${INTEGERS} 4`]: (view, at) => view.getInt32(at, true) / 2 ** 31,
  [`${FLOATS} 4`]: (view, at) => view.getFloat32(at, true),
  [`${FLOATS} 8`]: (view, at) => view.getFloat64(at, true),
  [`${A_LAW} 1`]: (view, at) => aLaw(view.getUint8(at) ^ 0x55) / 2 ** 15,
  [`${MU_LAW} 1`]: (view, at) => muLaw(view.getUint8(at) ^ 0xff) / 2 ** 15,
};

// The two telephone codes of G.711. Each has a sign, three bits of exponent and four of mantissa.
function aLaw(code: number): number {
  const [exponent, mantissa] = [(code >> 4) & 7, code & 15];
  const size = exponent ? (16 * mantissa + 264) << (exponent - 1) : 16 * mantissa + 8;
  return code & 0x80 ? size : -size;
}

function muLaw(code: number): number {
  const size = ((8 * (code & 15) + 132) << ((code >> 4) & 7)) - 132;
  return code & 0x80 ? -size : size;
}

const viewOf = (bytes: Uint8Array) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
const hasText = (bytes: Uint8Array, at: number, text: string) =>
  String.fromCharCode(...bytes.subarray(at, at + text.length)) === text;

export async function decode(file: Uint8Array): Promise<Sound | AudioBuffer> {
  // WebKit never answers for some kinds of WAV, so none goes to a browser.
  if (hasText(file, 0, "RIFF") && hasText(file, 8, "WAVE")) return wav(file);
  if (typeof OfflineAudioContext === "undefined") {
    throw new InputError("Only a browser can decode sound that is not WAV. Decode it, and pass {samples, rate}.");
  }
  if (file.length > MOST_COMPRESSED_BYTES) {
    throw new InputError(`The recording is over ${MOST_COMPRESSED_BYTES >> 20} MB. Cut it into parts.`);
  }
  // A browser resamples a file to the context's rate, each in its own way. At the file's own rate it has no need to.
  const rate = Math.min(Math.max(statedRate(file) || USUAL_RATE, LEAST_RATE), MOST_RATE);
  try {
    // Decoding takes the buffer away, so it gets a copy.
    return await new OfflineAudioContext(1, 1, rate).decodeAudioData(new Uint8Array(file).buffer);
  } catch {
    throw new InputError(
      "The file cannot be read as sound: it is damaged, or this browser does not know its format. Try a WAV file.",
    );
  }
}

function wav(file: Uint8Array): Sound {
  const unreadable = () =>
    new InputError("The file cannot be read as sound: it is a damaged or compressed WAV. Save it as a plain one.");
  const [header, data] = [wavChunk(file, "fmt "), wavChunk(file, "data")];
  if (!header || !data || header.byteLength < 16) throw unreadable();
  const isExtended = header.getUint16(0, true) === EXTENSIBLE && header.byteLength >= 26;
  const channels = header.getUint16(2, true);
  const size = Math.ceil(header.getUint16(14, true) / 8);
  const read = WAV_SAMPLES[`${header.getUint16(isExtended ? 24 : 0, true)} ${size}`];
  if (!read || !channels) throw unreadable();
  const steps = Math.floor(data.byteLength / (channels * size));
  const samples = Array.from({ length: channels }, (_, channel) =>
    new Float32Array(steps).map((_, step) => read(data, (step * channels + channel) * size)),
  );
  return { samples, rate: header.getUint32(4, true) };
}

/** A recorder that streams its file states too great a size for its data, or 0, and the chunk then ends with the file. */
function wavChunk(file: Uint8Array, name: string): DataView | undefined {
  const view = viewOf(file);
  for (let at = 12; at + 8 <= file.length; ) {
    const size = view.getUint32(at + 4, true);
    if (hasText(file, at, name)) return viewOf(file.subarray(at + 8, size ? at + 8 + size : undefined));
    at += 8 + size + (size % 2);
  }
  return undefined;
}

/** The rate that a FLAC, Ogg Vorbis or MP3 file states at its start. */
function statedRate(file: Uint8Array): number | undefined {
  const start = afterTag(file);
  if (start.length < 44) return undefined;
  const view = viewOf(start);
  if (hasText(start, 0, "fLaC")) return view.getUint32(18) >>> 12;
  if (hasText(start, 0, "OggS") && hasText(start, 29, "vorbis")) return view.getUint32(40, true);
  const frame = view.getUint32(0);
  const isMp3 = frame >>> 21 === 0x7ff && ((frame >>> 17) & 3) === 1;
  // MPEG 2 halves the rates of MPEG 1, and MPEG 2.5 halves them again.
  const share = [0.25, 0, 0.5, 1][(frame >>> 19) & 3] as number;
  return isMp3 ? share * ([44_100, 48_000, 32_000][(frame >>> 10) & 3] ?? 0) : undefined;
}

/** A file without its leading ID3 tag, whose size is written in four bytes of seven bits. */
function afterTag(file: Uint8Array): Uint8Array {
  if (!hasText(file, 0, "ID3")) return file;
  return file.subarray(10 + file.subarray(6, 10).reduce((size, byte) => size * 128 + byte, 0));
}
