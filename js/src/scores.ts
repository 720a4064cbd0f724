/**
 * Puts the device's own scores into results.
 *
 * Short features cannot tell the server how doubtful a sample is, so the server's score is about the same for every
 * sample of a class. The extractor knows, and that knowledge never leaves the device.
 */

import { ServiceError } from "./errors.js";
import type { ScoredHead } from "./manifest.js";
import type { Result } from "./results.js";

/** The scores of one job's samples: a row for each, with the labels of all `heads` side by side. */
export interface DeviceScores {
  heads: readonly ScoredHead[];
  rows: readonly Float32Array[];
}

/** The results with these scores, if the head that answered is one that they were calibrated with. */
export function applyScores({ heads, rows }: DeviceScores, headId: string | null, results: Result[]): Result[] {
  let start = 0;
  for (const { head_id, labels } of heads) {
    if (head_id === headId && results.length === rows.length) {
      return results.map((result, row) => rescore(result, labels, (rows[row] as Float32Array).subarray(start)));
    }
    start += labels.length;
  }
  return results;
}

/** As `applyScores`, for the results of a job that asked these heads. */
export function applyEach(scores: DeviceScores, headIds: Record<string, string | null>, results: Result[]): Result[] {
  const columns = Object.entries(headIds).map(([name, headId]) => {
    const served = results.flatMap(({ heads }) => heads?.[name] ?? []);
    if (served.length === results.length) return { name, column: applyScores(scores, headId, served) };
    throw new ServiceError("The server's results are not those of the job's heads.", 200, "garbled");
  });
  return results.map((result, row) => ({
    ...result,
    heads: Object.fromEntries(columns.map(({ name, column }) => [name, column[row] as Result])),
  }));
}

function rescore(result: Result, labels: readonly string[], chances: Float32Array): Result {
  const scored = labels.map((label, column) => ({ label, score: rounded(chances[column] as number) }));
  const answer = scored.find(({ label }) => label === result.label);
  if (!answer) return result;
  // The server's label stays the answer, so it comes first and no other label gets more.
  const others = scored
    .filter((other) => other !== answer)
    .sort((a, b) => b.score - a.score)
    .slice(0, Math.max(0, result.top.length - 1))
    .map(({ label, score }) => ({ label, score: Math.min(score, answer.score) }));
  return { ...result, score: answer.score, top: [answer, ...others] };
}

const rounded = (chance: number): number => Math.round(Math.min(Math.max(chance, 0), 1) * 1e6) / 1e6;
