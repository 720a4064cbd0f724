/** Rows of a table, turned into one number per column. */

import { InputError } from "../errors.js";
import type { InputOf } from "../manifest.js";
import type { Tensor } from "../tensor.js";
import { trim } from "./trim.js";

export type Row = Readonly<Record<string, string | number | boolean | null | undefined>>;

const MISSING = new Set([
  ...["", "\\n", "<na>", "#n/a", "#null!", "<null>", "(null)", "(blank)", "-nan"],
  ...["na", "n/a", "n.a.", "nan", "nil", "null", "none", "missing", "unknown", "undefined"],
  ...["?", ".", "..", "-", "--", "\u2013", "\u2014"],
]);
const NUMBER = /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/;
const LARGEST_FLOAT32 = 3.4028234663852886e38;

/** The form in which names and categories are compared. */
const fold = (value: unknown): string => trim(String(value ?? "").normalize("NFKC")).toLowerCase();

function number(name: string, value: unknown): number {
  const text = fold(value).replaceAll("−", "-");
  if (MISSING.has(text)) return Number.NaN;
  if (NUMBER.test(text) && Math.abs(Number(text)) <= LARGEST_FLOAT32) return Number(text);
  throw new InputError(`Column "${name}" holds "${value}", which is not a plain number such as 1234.5.`);
}

/** The category's index, or -1 if it is unknown. A stray full stop after it does not count. */
function category(categories: readonly string[], text: string): number {
  const index = categories.indexOf(text);
  return index < 0 ? categories.indexOf(text.replace(/\.$/, "")) : index;
}

export function row({ columns }: InputOf<"table">, sample: unknown): Tensor {
  if (typeof sample !== "object" || sample === null || Array.isArray(sample)) {
    const names = columns.map(({ name }) => name).join(", ");
    throw new InputError(`This model takes a row that maps these columns to values: ${names}.`);
  }
  const cells = new Map(Object.entries(sample).map(([name, value]) => [fold(name), value]));
  const data = Float32Array.from(columns, ({ name, categories }) => {
    if (!cells.has(fold(name))) {
      throw new InputError(`The row has no column "${name}". Its columns are: ${[...cells.keys()].join(", ")}.`);
    }
    const value = cells.get(fold(name));
    return categories ? category(categories, fold(value)) : number(name, value);
  });
  return { dtype: "float32", shape: [data.length], data };
}
