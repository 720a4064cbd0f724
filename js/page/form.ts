/** The form for samples that are typed: a text, a table's row, or numbers. */

import { utf8 } from "../src/bytes.js";
import { type Extractor, InputError, type Sample } from "../src/index.js";
import { byId, make } from "./dom.js";
import type { OnSample } from "./pad.js";

export function openForm(extractor: Extractor, onSample: OnSample): void {
  const form = byId<HTMLFormElement>("form");
  byId("fields").replaceChildren(...fields(extractor));
  form.hidden = false;
  form.onsubmit = (event) => {
    event.preventDefault();
    const values = [...new FormData(form).values()].map(String);
    onSample(async () => ({ sample: read(extractor, values), bytes: utf8(values.join()).length }));
  };
}

function fields({ input }: Extractor): HTMLElement[] {
  // Some browsers send what is typed to a spelling service.
  const area = (label: string) => [
    make("label", {}, label, make("textarea", { name: "x", rows: 5, spellcheck: false })),
  ];
  switch (input.kind) {
    case "table":
      return input.columns.map(({ name, categories }) => {
        const field = categories
          ? make("select", { name: "x" }, ...categories.map((value) => make("option", { value }, value)))
          : make("input", { name: "x", spellcheck: false });
        return make("label", {}, name, field);
      });
    case "window":
      return area(`${input.length} lines of numbers: ${input.channels.join(", ")}`);
    case "array":
      return area(`${input.shape.join(" × ")} numbers`);
    default:
      return area("Text");
  }
}

function read({ input }: Extractor, values: string[]): Sample {
  const [text = ""] = values;
  if (input.kind === "table") return Object.fromEntries(input.columns.map(({ name }, i) => [name, values[i]]));
  if (input.kind === "text") return text;
  return Float64Array.from(text.match(/[^\s,;[\]]+/g) ?? [], (word) => {
    if (Number.isNaN(Number(word))) throw new InputError(`"${word}" is not a plain number such as 1234.5.`);
    return Number(word);
  });
}
