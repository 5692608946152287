// Joins a stream's chunks into one reply.

/**
 * @typedef {{token: string, logprob: number, bytes: number[]}} Candidate
 * @typedef {Candidate & {id: number, top_logprobs: Candidate[]}} Token
 * @typedef {{text: string, tokens: Token[]}} Piece Whole characters, and the tokens that made them.
 */

export class Reply {
  reasoning = "";
  content = "";
  calls = [];
  /** @type {Token[]} */
  tokens = [];
  /** @type {Piece[]} All that the model wrote, with the markers that the fields above lack. */
  pieces = [];
  finishReason = null;
  /** The first chunk, which has the seed, the template's time and the fingerprint. */
  opening = null;
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });

  constructor(request) {
    this.request = request;
  }

  add(chunk) {
    this.opening ??= chunk;
    for (const { delta, logprobs, token_ids, finish_reason } of chunk.choices) {
      this.reasoning += delta.reasoning ?? "";
      this.content += delta.content ?? "";
      for (const { index, ...call } of delta.tool_calls ?? []) {
        if (call.id) this.calls[index] = call;
        else this.calls[index].function.arguments += call.function.arguments;
      }
      for (const [index, id] of token_ids.entries()) {
        this.#addToken({ ...logprobs.content[index], id });
      }
      this.finishReason = finish_reason;
    }
  }

  /** A seed that the user typed may be too large for a JavaScript number. */
  get seed() {
    return Number.isSafeInteger(this.opening.seed) ? this.opening.seed : this.request.seed;
  }

  get awaitsResults() {
    return this.finishReason === "tool_calls";
  }

  /** As later requests give it back. A call that was cut short is not JSON, so it is left out. */
  toMessage() {
    return {
      role: "assistant",
      content: this.content,
      reasoning: this.reasoning || undefined,
      tool_calls: this.awaitsResults ? this.calls : undefined,
    };
  }

  #addToken(token) {
    this.tokens.push(token);
    if (this.pieces.at(-1)?.text !== "") this.pieces.push({ text: "", tokens: [] });
    const piece = this.pieces.at(-1);
    piece.tokens.push(token);
    piece.text = this.#decoder.decode(Uint8Array.from(token.bytes), { stream: true });
  }
}
