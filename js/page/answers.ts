/** How the page shows a result of each kind. */

import type { Result, Scored, Values } from "../src/index.js";
import { make } from "./dom.js";

const SHOWN_VALUES = 12;

/** `names` say what a numbers head's values are, if they have names. */
export function resultParts({ label, top, tags, values }: Result, names: readonly string[] = []): HTMLElement[] {
  if (values) return valueParts(values, names);
  if (tags) {
    const applying = tags.map((tag) => tag.label).join(", ");
    return [headline(applying || "No tag applies"), bars(tags.length > top.length ? tags : top)];
  }
  // The nearest entries of a gallery have high scores even when none is near enough.
  if (label === null) return [headline("No match"), note("This is not like anything that the model knows.")];
  return [headline(label), bars(top)];
}

const headline = (text: string) => make("p", { className: "label" }, text);
const note = (text: string) => make("p", { className: "note" }, text);

function bars(ranking: Scored[]): HTMLElement {
  const rows = ranking.map(({ label, score }) => {
    const bar = make("span", { className: "bar" });
    bar.style.setProperty("--score", `${score * 100}%`);
    return make("li", {}, make("span", {}, label), bar, make("span", {}, percent(score)));
  });
  return make("ol", {}, ...rows);
}

function valueParts(values: Values, names: readonly string[]): HTMLElement[] {
  const all = flat(values);
  const shown = all.slice(0, SHOWN_VALUES).map(digits);
  const more = all.length > shown.length ? [note(`The first ${shown.length} of ${all.length} numbers.`)] : [];
  if (all.length === 1) return [headline(shown.join()), ...names.map(note)];
  if (!names.length) return [make("p", { className: "values" }, shown.join("\u2003")), ...more];
  const rows = shown.map((text, i) => make("li", {}, make("span", {}, names[i] ?? ""), make("span", {}, text)));
  return [make("ol", { className: "values" }, ...rows), ...more];
}

const flat = (values: Values | number): number[] => (Array.isArray(values) ? values.flatMap(flat) : [values]);

/** Four significant digits, but every digit of a whole part. */
function digits(value: number): string {
  return value.toLocaleString(
    "en",
    Math.abs(value) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 },
  );
}

/** Rounding must not turn a high score into a certainty. */
function percent(score: number): string {
  if (score > 0.99) return ">99%";
  return score < 0.01 ? "<1%" : `${Math.round(score * 100)}%`;
}
