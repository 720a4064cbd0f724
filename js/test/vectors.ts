import { readFileSync } from "node:fs";

export const file = (name: string): Buffer => readFileSync(new URL(`../../tests/vectors/${name}`, import.meta.url));

// biome-ignore lint/suspicious/noExplicitAny: each file has fields of its own, and Python's tests read them too
export const cases = (name: string): any[] => JSON.parse(file(`${name}.json`).toString());
