/** Where the JavaScript tokenizer differs from training's, this follows training's. */

import { type Tokenizer, WhitespaceSplitPreTokenizer } from "@huggingface/tokenizers";
import { base64 } from "@scure/base";
import { utf8 } from "../bytes.js";

type Normalizer = NonNullable<Tokenizer["normalizer"]>;
type Splitter = NonNullable<Tokenizer["pre_tokenizer"]>;

export function mend({ normalizer, pre_tokenizer }: Tokenizer): void {
  mendNormalizer(normalizer);
  mendSplitter(pre_tokenizer);
}

/** JavaScript's \s leaves out U+0085, and takes in U+FEFF. */
function mendSplitter(splitter: Splitter | null): void {
  if (splitter instanceof WhitespaceSplitPreTokenizer) {
    splitter.pre_tokenize_text = (text: string) => text.match(/\P{White_Space}+/gu) ?? [];
  }
  if (splitter && "tokenizers" in splitter) (splitter.tokenizers as Splitter[]).forEach(mendSplitter);
}

function mendNormalizer(normalizer: Normalizer | null): void {
  if (normalizer?.config.type === "BertNormalizer") normalizer.normalize = bert(normalizer);
  if (normalizer?.config.type === "Precompiled")
    normalizer.normalize = sentencePiece(normalizer.config.precompiled_charsmap);
  if (normalizer && "normalizers" in normalizer) (normalizer.normalizers as Normalizer[]).forEach(mendNormalizer);
}

// The ideographs beyond U+FFFF that BERT sets apart as words.
const RARE_IDEOGRAPHS = /[\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu;

/** Training's tokenizer lowers each letter alone, so it has no final sigma, and it reads whole code points. */
function bert(normalizer: Normalizer): (text: string) => string {
  const { lowercase, handle_chinese_chars } = normalizer.config as {
    lowercase?: boolean;
    handle_chinese_chars?: boolean;
  };
  const normalize = normalizer.normalize.bind(normalizer);
  return (text) => {
    const spaced = handle_chinese_chars ? text.replace(RARE_IDEOGRAPHS, " $& ") : text;
    return normalize(lowercase ? spaced.replaceAll("Σ", "σ") : spaced);
  };
}

// A character with its marks. Intl.Segmenter would do, but React Native lacks it.
const GRAPHEME =
  /\r\n|(?!\u200c|\u200d)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]|.(?:[\p{Gr_Ext}\p{Mc}\p{EMod}]|\u200d|\u0e33|\u0eb3)*/gsu;

/**
 * SentencePiece's table of replacements, which the library ignores in favour of NFKC. It holds the size of a
 * double-array trie over UTF-8, that trie, and the replacements, each ended by a zero.
 */
function sentencePiece(encoded: unknown): (text: string) => string {
  const table = base64.decode(String(encoded));
  const view = new DataView(table.buffer, table.byteOffset, table.length);
  const trieBytes = view.getUint32(0, true);
  // A node is 32 bits: the byte that leads to it, whether a replacement ends there, and where its children lie.
  const unit = (node: number) => (node * 4 < trieBytes ? view.getUint32(4 + node * 4, true) : 0);
  const children = (node: number) => node ^ ((unit(node) >>> 10) << ((unit(node) & 0x200) >>> 6));
  const isReachedBy = (node: number, byte: number) => (unit(node) & 0x800000ff) === byte;
  const endsReplacement = (node: number) => Boolean(unit(node) & 0x100);
  const replacementStart = (node: number) => 4 + trieBytes + (unit(children(node)) & 0x7fffffff);
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

  /** The replacement for the shortest start of these bytes that has one. */
  const find = (bytes: Uint8Array): string | undefined => {
    let node = 0;
    for (const byte of bytes) {
      node = children(node) ^ byte;
      if (!byte || !isReachedBy(node, byte)) return undefined;
      if (endsReplacement(node)) {
        const start = replacementStart(node);
        return decoder.decode(table.subarray(start, table.indexOf(0, start)));
      }
    }
    return undefined;
  };
  return (text) =>
    text.replace(GRAPHEME, (grapheme) => {
      const bytes = utf8(grapheme);
      // Training's tokenizer looks only short graphemes up whole.
      const whole = bytes.length < 6 ? find(bytes) : undefined;
      return whole ?? Array.from(grapheme, (letter) => find(utf8(letter)) ?? letter).join("");
    });
}
