/** The panel for input that is typed: a text, a table's row, or numbers. */

import { utf8 } from "../src/bytes.js";
import type { Input, Sample } from "../src/index.js";
import type { InputOf } from "../src/manifest.js";
import { count } from "../src/tensor.js";
import { byId, make } from "./dom.js";
import { PageError } from "./messages.js";
import { typedNumber, typedNumbers } from "./numbers.js";
import type { Panel, PanelEvents } from "./panel.js";
import { forThisTab } from "./saved.js";

type TypedInput = Exclude<Input, { kind: "image" | "audio" }>;

interface Field {
  label: string;
  control: HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement;
}

export function openForm(model: string, input: TypedInput, { onChange, onSubmit }: PanelEvents): Panel {
  const form = byId<HTMLFormElement>("form");
  const fields = fieldsOf(input);
  // Values are saved by their labels, so they also carry over to a version with other columns.
  const saved = new Map(forThisTab.get<[string, string][]>(`form ${model}`));
  for (const { label, control } of fields) {
    control.value = saved.get(label) ?? "";
    // A category that this version lacks leaves a list with no choice shown.
    if (!control.value) control.value = "";
  }
  byId("fields").replaceChildren(...fields.map(({ label, control }) => make("label", {}, label, control)));

  form.oninput = () => {
    for (const { label, control } of fields) saved.set(label, control.value);
    forThisTab.set(`form ${model}`, [...saved]);
    onChange();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    // This closes a phone's keyboard, which would cover the answer.
    for (const { control } of fields) control.blur();
    onSubmit();
  };
  form.hidden = false;

  return {
    async read() {
      const values = fields.map(({ control }) => control.value);
      if (!values.some((value) => value.trim()))
        throw new PageError("There is nothing to go on. Fill something in first.");
      return { sample: sampleOf(input, values), bytes: utf8(values.join()).length };
    },
    close() {
      form.hidden = true;
    },
  };
}

function fieldsOf(input: TypedInput): Field[] {
  // Some browsers send what is typed to a spelling service, or keep it to suggest later.
  const unassisted = { spellcheck: false, autocomplete: "off" } as const;
  const area = (label: string) => [{ label, control: make("textarea", { rows: 5, ...unassisted }) }];
  switch (input.kind) {
    case "table":
      return input.columns.map(({ name, categories }) => ({
        label: name,
        control: categories ? categoryList(categories) : make("input", unassisted),
      }));
    case "window":
      return area(`${input.length} lines of numbers: ${input.channels.join(", ")}`);
    case "array":
      return area(`${input.shape.join(" × ")} numbers`);
    case "text":
      return area("Text");
  }
}

function categoryList(categories: string[]): HTMLSelectElement {
  const choices = categories.filter(Boolean).map((value) => make("option", { value }, value));
  return make("select", {}, make("option", { value: "" }, "Not given"), ...choices);
}

function sampleOf(input: TypedInput, values: string[]): Sample {
  const [text = ""] = values;
  switch (input.kind) {
    case "table":
      return rowOf(input, values);
    case "window":
      return typedNumbers(text, input.length * input.channels.length);
    case "array":
      return typedNumbers(text, count(input.shape));
    case "text":
      return text;
  }
}

function rowOf({ columns }: InputOf<"table">, values: string[]): Sample {
  const cells = columns.map(({ name, categories }, i) => {
    const value = values[i] ?? "";
    if (!value.trim()) return [name, null];
    return [name, categories ? value : typedNumber(value, name)];
  });
  return Object.fromEntries(cells);
}
