/** Text, turned into token ids. */

import { Tokenizer } from "@huggingface/tokenizers";
import { FormatError, InputError, reason } from "../errors.js";
import type { InputOf } from "../manifest.js";
import type { Tensor } from "../tensor.js";
import { mend } from "./mend.js";
import { trim } from "./trim.js";

export function tokenizer(spec: InputOf<"text">, definition?: Uint8Array): (sample: unknown) => Tensor {
  let loaded: Tokenizer;
  try {
    loaded = new Tokenizer(JSON.parse(new TextDecoder().decode(definition)), {});
    mend(loaded);
  } catch (error) {
    throw new FormatError(`The bundle's tokenizer is damaged: ${reason(error)}`);
  }
  // The library cannot truncate, and the special tokens that close a text must survive the cut.
  // They are counted around a stand-in for the text.
  const framed = loaded.post_processor?.([""]).tokens ?? [""];
  const closing = framed.length - 1 - framed.indexOf("");

  return (sample) => {
    if (typeof sample !== "string") throw new InputError(`This model takes text, not ${typeof sample}.`);
    // Half an emoji, left by a cut in UTF-16, is not valid text.
    const text = trim(sample.replace(/\p{Surrogate}/gu, "").normalize("NFC"));
    if (!text) throw new InputError("The text is empty.");
    const { ids } = loaded.encode(text);
    const excess = ids.length - spec.max_tokens;
    if (excess > 0) ids.splice(spec.max_tokens - closing, excess);
    return { dtype: "int64", shape: [ids.length], data: BigInt64Array.from(ids, BigInt) };
  };
}
