/** A result: the answer for one sample. */

import * as v from "valibot";
import { byName } from "./bytes.js";

export interface Scored {
  label: string;
  score: number;
}

/** Numbers in lists that are nested in the shape of a head's output. */
export type Values = number[] | Values[];

/** A numbers head gives only `values`, and a job that asks several heads only `heads`. */
export interface Result {
  /** The best label. Null when no tag applies, or a gallery has no match. */
  label: string | null;
  score: number;
  /** The best labels, best first. */
  top: Scored[];
  /** From a tags head: every label whose score is over 0.5, best first. */
  tags?: Scored[];
  /** From a numbers head. */
  values?: Values;
  /** From a gallery: whether the best label is near enough. */
  match?: boolean;
  /** Each head's result, by its name. */
  heads?: Record<string, Result>;
}

const ranking = v.array(v.object({ label: v.string(), score: v.number() }));
const values: v.GenericSchema<Values> = v.union([v.array(v.number()), v.array(v.lazy(() => values))]);
const headResult = {
  label: v.nullish(v.string(), null),
  score: v.optional(v.number(), 0),
  top: v.optional(ranking, () => []),
  tags: v.optional(ranking),
  values: v.optional(values),
  match: v.optional(v.boolean()),
};

export const resultSchema: v.GenericSchema<unknown, Result> = v.object({
  ...headResult,
  heads: v.optional(byName(v.object(headResult))),
});
