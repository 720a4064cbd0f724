/** What the page shows about a model and about one prediction. */

import type { Features, Model, Result, Verdict } from "../src/index.js";
import { resultParts } from "./answers.js";
import { byId, make, say } from "./dom.js";

/** "not confirmed": the features have left, and the server has not yet said that it has them. */
export type Delivery = "not sent" | "not confirmed" | "sent";

export interface Answer {
  head: string;
  result: Result;
  /** What a numbers head's values are. */
  names?: readonly string[];
}

const SHOWN_FEATURES = 24;
export const VERDICTS: Record<Verdict, { name: string; meaning: string }> = {
  pass: {
    name: "passed",
    meaning: "In its tests, attackers learned little more from what is sent than from the answer.",
  },
  fail: { name: "failed", meaning: "Attackers learned something private from what is sent." },
  inconclusive: { name: "inconclusive", meaning: "It could not tell whether what is sent gives something away." },
  unmeasured: { name: "not measured", meaning: "Nobody has measured what this model gives away." },
};

const rounded = (value: number) => value.toLocaleString("en", { maximumFractionDigits: 1 });
export const counted = (count: number, unit: string) => `${rounded(count)} ${unit}${count === 1 ? "" : "s"}`;

export function size(bytes: number): string {
  if (bytes < 1000) return counted(bytes, "byte");
  return bytes < 1e6 ? `${rounded(bytes / 1e3)} kB` : `${rounded(bytes / 1e6)} MB`;
}

export function showModel({ bits, verdict, private: tested }: Model): void {
  const { name, meaning } = VERDICTS[verdict];
  byId("limit").textContent = `At most ${counted(bits, "bit")} about your input.`;
  Object.assign(byId("verdict"), { textContent: `Privacy audit: ${name}.`, className: verdict });
  byId("meaning").textContent = meaning;
  say("tested", tested.length ? `They tried to learn: ${tested.join(", ")}.` : "");
}

export function clearPrediction(): void {
  for (const id of ["kept", "sent", "delivery", "features"]) byId(id).replaceChildren();
  clearAnswers();
}

export function clearAnswers(): void {
  for (const id of ["timings", "answers"]) byId(id).replaceChildren();
}

export function showFeatures(features: Features, keptBytes: number, sentBytes: number): void {
  const shown = Array.from(features.slice(0, SHOWN_FEATURES), (value) =>
    features instanceof Uint8Array ? value.toString(16).padStart(2, "0") : value.toPrecision(3),
  );
  if (features.length > SHOWN_FEATURES) shown.push(`+${rounded(features.length - SHOWN_FEATURES)} more`);
  byId("features").replaceChildren(...shown.map((text) => make("code", {}, text)));
  byId("kept").textContent = size(keptBytes);
  byId("sent").textContent = `${size(sentBytes)} · `;
}

export function showDelivery(delivery: Delivery): void {
  byId("delivery").textContent = delivery;
}

export function showAnswers(answers: Answer[], deviceMs: number, serverMs: number): void {
  byId("timings").textContent = `device ${Math.round(deviceMs)} ms · server ${Math.round(serverMs)} ms`;
  const parts = answers.map(({ head, result, names }) => {
    // `package` gives this name to a head that has none.
    const heading = head === "default" && answers.length === 1 ? [] : [make("h3", {}, head)];
    return make("div", { className: "answer" }, ...heading, ...resultParts(result, names));
  });
  byId("answers").replaceChildren(...parts);
  byId("result").scrollIntoView({ block: "nearest" });
}
