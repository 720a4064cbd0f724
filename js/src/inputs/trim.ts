// Python's white space, which training used. String.trim differs from it in six characters.
// biome-ignore lint/suspicious/noControlCharactersInRegex: these separators count as white space
const SPACE = /[\p{White_Space}\x1c-\x1f]/u;

export function trim(text: string): string {
  let [start, end] = [0, text.length];
  while (start < end && SPACE.test(text.charAt(start))) start++;
  while (start < end && SPACE.test(text.charAt(end - 1))) end--;
  return text.slice(start, end);
}
