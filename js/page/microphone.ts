/** Records from the microphone, which is open only while it does. */

import { PageError } from "./messages.js";

// A phone tunes its microphone for calls, and would remove a hum or music as noise.
const AS_IT_SOUNDS = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const BITS_PER_SECOND = 128_000;

/** Why this page cannot record, if it cannot. */
export function whyNoMicrophone(): string | undefined {
  if (!isSecureContext) return "Browsers allow recording only over HTTPS, so choose a sound file.";
  if (!navigator.mediaDevices || !window.MediaRecorder) return "This browser cannot record, so choose a sound file.";
  return undefined;
}

/** Record until `stop` is aborted or `seconds` have passed. Gives undefined if it was stopped before it began. */
export async function record(seconds: number, stop: AbortSignal, onStart: () => void): Promise<Blob | undefined> {
  const stream = await navigator.mediaDevices.getUserMedia({ audio: AS_IT_SOUNDS }).catch((error: Error) => {
    throw new PageError(
      error.name === "NotAllowedError"
        ? "This page may not use the microphone. Allow it in the browser's settings, or choose a sound file."
        : "No microphone is available. Close other apps that use it, or choose a sound file.",
    );
  });
  let timer: ReturnType<typeof setTimeout> | undefined;
  try {
    if (stop.aborted) return undefined;
    const recorder = new MediaRecorder(stream, { audioBitsPerSecond: BITS_PER_SECOND });
    // A recorder that is started without a time slice delivers all that it has at once, when it stops for any reason.
    const recorded = new Promise<Blob>((resolve) => {
      recorder.ondataavailable = ({ data }) => resolve(data);
    });
    recorder.onstart = onStart;
    recorder.start();
    stop.addEventListener("abort", () => recorder.stop());
    timer = setTimeout(() => recorder.stop(), seconds * 1000);
    return await recorded;
  } finally {
    clearTimeout(timer);
    for (const track of stream.getTracks()) track.stop();
  }
}
