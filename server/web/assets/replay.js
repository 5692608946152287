// Sends a reply's request again, and compares the two replies.

import { streamChat } from "./api.js";
import { Reply } from "./reply.js";

/** @typedef {{outcome: "equal"|"different"|"unknown", text: string}} Verdict */

/**
 * Says how two tokens differ, if they do. The server prints enough digits to tell any two floats
 * apart, so equal numbers are equal bits.
 */
function difference(before, after) {
  if (!before || !after) return after ? "the replay went on" : "the replay had ended";
  if (before.id !== after.id) return `id ${before.id} became ${after.id}`;
  if (!Object.is(before.logprob, after.logprob)) {
    return `logprob ${before.logprob} became ${after.logprob}`;
  }
  const isSame = JSON.stringify(before.top_logprobs) === JSON.stringify(after.top_logprobs);
  return isSame ? null : "its alternatives changed";
}

/** @returns {Verdict} */
function compare(before, after) {
  const length = Math.max(before.length, after.length);
  const differences = Array.from({ length }, (_, i) => difference(before[i], after[i]));
  const equal = length - differences.filter(Boolean).length;
  const tally = `${equal} of ${length} tokens have equal ids and logprobs.`;
  const first = differences.findIndex(Boolean);
  if (first < 0) return { outcome: "equal", text: `Same bits: ${tally}` };
  const text = `Different: ${tally} At token ${first + 1}, ${differences[first]}.`;
  return { outcome: "different", text };
}

/**
 * @param {Reply} original
 * @param {AbortSignal} signal
 * @param {(tokens: number) => void} onProgress
 * @returns {Promise<Verdict>}
 */
export async function replay(original, signal, onProgress) {
  const { template_time, system_fingerprint } = original.opening;
  const again = new Reply({
    ...original.request,
    seed: original.seed,
    template_time,
    expected_fingerprint: system_fingerprint,
  });
  // A reply that was stopped is compared as far as it went.
  const limit = original.finishReason ? Infinity : original.tokens.length;
  try {
    for await (const chunk of streamChat(again.request, signal)) {
      again.add(chunk);
      if (again.tokens.length >= limit) break;
      onProgress(again.tokens.length);
    }
  } catch (error) {
    const cause = signal.aborted ? "the replay was stopped." : error.message;
    return { outcome: "unknown", text: `Not compared: ${cause}` };
  }
  return compare(original.tokens, again.tokens.slice(0, limit));
}
