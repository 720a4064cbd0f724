/** What the page shows about a model and about one prediction. */

import type { Features, Model, Result, Verdict } from "../src/index.js";
import { byId, make } from "./dom.js";

const SHOWN_FEATURES = 24;
const MEANINGS: Record<Verdict, string> = {
  pass: "On the private labels tested, attackers learned little more from the features than from the answer.",
  fail: "Attackers learned a private label from the features.",
  inconclusive: "The audit could not tell whether the features give away a private label.",
  unmeasured: "Nobody has measured what these features give away.",
};

const rounded = (value: number) => value.toLocaleString("en", { maximumFractionDigits: 1 });
const counted = (count: number, unit: string) => `${rounded(count)} ${unit}${count === 1 ? "" : "s"}`;

export function size(bytes: number): string {
  if (bytes < 1000) return counted(bytes, "byte");
  return bytes < 1e6 ? `${rounded(bytes / 1e3)} kB` : `${rounded(bytes / 1e6)} MB`;
}

export function showModel({ bits, verdict }: Model): void {
  byId("limit").textContent = `The features: at most ${counted(bits, "bit")} about each input.`;
  Object.assign(byId("verdict"), { textContent: `Privacy audit: ${verdict}.`, className: verdict });
  byId("meaning").textContent = MEANINGS[verdict];
}

export function clearPrediction(): void {
  for (const id of ["kept", "sent", "features", "timings", "label", "top"]) byId(id).replaceChildren();
}

export function showSending(features: Features, keptBytes: number): void {
  const shown = Array.from(features.slice(0, SHOWN_FEATURES), (value) =>
    features instanceof Uint8Array ? value.toString(16).padStart(2, "0") : value.toPrecision(3),
  );
  if (features.length > SHOWN_FEATURES) shown.push(`+${rounded(features.length - SHOWN_FEATURES)} more`);
  byId("features").replaceChildren(...shown.map((text) => make("code", {}, text)));
  byId("kept").textContent = size(keptBytes);
  byId("sent").textContent = size(features.byteLength);
}

export function showResult({ label, top }: Result, deviceMs: number, serverMs: number): void {
  byId("label").textContent = label ?? "No match";
  byId("timings").textContent = `device ${Math.round(deviceMs)} ms · server ${Math.round(serverMs)} ms`;
  const rows = top.map(({ label, score }) => {
    const percent = `${Math.round(score * 100)}%`;
    const bar = make("span", { className: "bar" });
    bar.style.setProperty("--score", percent);
    return make("li", {}, make("span", {}, label), bar, make("span", {}, percent));
  });
  byId("top").replaceChildren(...rows);
}
