/** A bundle's manifest. docs/formats.md gives the meaning of each field. */

import * as v from "valibot";

const whole = (least: number, most: number) => v.pipe(v.number(), v.integer(), v.minValue(least), v.maxValue(most));
const some = <T extends v.GenericSchema>(item: T) => v.pipe(v.array(item), v.minLength(1));
const size = whole(1, 2 ** 24);
const dim = whole(1, 2 ** 20);
const shape = v.nullish(some(dim));
const dtype = v.picklist(["uint8", "int32", "int64", "float32"]);

export const manifestSchema = v.object({
  format: v.picklist([1, 2]),
  features: v.variant("dtype", [
    v.object({ dim, shape, dtype: v.literal("uint8"), levels: whole(2, 256), packed: v.optional(v.boolean()) }),
    v.object({
      dim,
      shape,
      dtype: v.literal("float32"),
      levels: v.optional(v.null(), null),
      packed: v.optional(v.literal(false)),
    }),
  ]),
  input: v.variant("kind", [
    v.object({ kind: v.literal("array"), shape: v.array(size), dtype: v.optional(dtype, "float32") }),
    v.object({ kind: v.literal("window"), length: size, stride: size, channels: some(v.string()) }),
    v.object({ kind: v.literal("image"), height: size, width: size, drawing: v.nullish(v.string()) }),
    v.object({
      kind: v.literal("audio"),
      rate: whole(1000, 384_000),
      length: size,
      least_rate: v.optional(whole(0, 384_000), 0),
      shortest: v.optional(whole(0, 2 ** 24), 0),
      steady: v.optional(v.boolean(), false),
    }),
    v.object({ kind: v.literal("text"), max_tokens: size }),
    v.object({
      kind: v.literal("table"),
      columns: some(v.object({ name: v.string(), categories: v.nullish(v.array(v.string())) })),
    }),
  ]),
  self_test: v.object({
    inputs: v.pipe(
      some(v.object({ name: v.picklist(["x", "ids", "mask"]), dtype, shape: some(size), period: v.nullish(size) })),
      v.maxLength(2),
    ),
    tolerance: v.pipe(v.number(), v.gtValue(0)),
    stride: v.optional(size, 1),
  }),
  scores: v.optional(v.array(v.object({ head_id: v.string(), labels: v.array(v.string()) })), []),
});

export type Manifest = v.InferOutput<typeof manifestSchema>;
export type FeatureSpec = Manifest["features"];
export type ScoredHead = Manifest["scores"][number];
export type Input = Manifest["input"];
export type InputOf<Kind extends Input["kind"]> = Extract<Input, { kind: Kind }>;
