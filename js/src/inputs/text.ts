/** Text, turned into token ids. */

import { Tokenizer } from "@huggingface/tokenizers";
import { FormatError, InputError, reason } from "../errors.js";
import type { InputOf } from "../manifest.js";
import type { Tensor } from "../tensor.js";
import { trim } from "./trim.js";

export function tokenizer(spec: InputOf<"text">, definition?: Uint8Array): (sample: unknown) => Tensor {
  let loaded: Tokenizer;
  try {
    loaded = new Tokenizer(JSON.parse(new TextDecoder().decode(definition)), {});
  } catch (error) {
    throw new FormatError(`The bundle's tokenizer is damaged: ${reason(error)}`);
  }
  mend(loaded);
  // The library cannot truncate, and the special tokens that close a text must survive the cut.
  const frame = loaded.post_processor?.([""]).tokens ?? [""];
  const closing = frame.length - 1 - frame.indexOf("");

  return (sample) => {
    if (typeof sample !== "string") throw new InputError(`This model takes text, not ${typeof sample}.`);
    // Half an emoji, left by a cut in UTF-16, is not valid text.
    const text = trim(sample.replace(/\p{Surrogate}/gu, "").normalize("NFC"));
    if (!text) throw new InputError("The text is empty.");
    const { ids } = loaded.encode(text);
    ids.splice(spec.max_tokens - closing, ids.length - spec.max_tokens);
    return { dtype: "int64", shape: [ids.length], data: BigInt64Array.from(ids, BigInt) };
  };
}

// The ideographs beyond U+FFFF that BERT sets apart as words.
const RARE_IDEOGRAPHS = /[\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu;

/** Training's tokenizer lowers each letter alone, so it has no final sigma, and it reads whole code points. */
function mend({ normalizer }: Tokenizer): void {
  if (normalizer?.config.type !== "BertNormalizer") return;
  const { lowercase, handle_chinese_chars } = normalizer.config;
  const normalize = normalizer.normalize.bind(normalizer);
  normalizer.normalize = (text: string) => {
    const spaced = handle_chinese_chars ? text.replace(RARE_IDEOGRAPHS, " $& ") : text;
    return normalize(lowercase ? spaced.replaceAll("Σ", "σ") : spaced);
  };
}
