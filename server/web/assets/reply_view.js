// Shows one reply: its reasoning, answer and calls, and what a replay made of it.

import { align } from "./alignment.js";
import { fromTemplate, setText } from "./dom.js";
import { TokenText } from "./token_text.js";

const ENDINGS = { length: "cut at the token limit", null: "stopped early" };

export class ReplyView {
  root = fromTemplate("reply-template");
  #reply;
  #reasoning = new TokenText(this.#part(".reasoning"), "Reasoning");
  #answer = new TokenText(this.#part(".answer"), "Answer");
  #raw = new TokenText(this.#part(".raw"), "All tokens");
  #calls = [];

  /**
   * @param {import("./reply.js").Reply} reply
   * @param {{onReplay: () => void, onResults: (messages: object[]) => void}} handlers
   */
  constructor(reply, { onReplay, onResults }) {
    this.#reply = reply;
    this.root.ariaBusy = "true";
    this.#part(".replay").addEventListener("click", onReplay);
    this.#part(".raw").addEventListener("toggle", () => {
      this.#raw.show(reply.pieces.map((piece) => ({ text: piece.text || "\ufffd", piece })));
    });
    this.#part(".calls").addEventListener("submit", (event) => {
      event.preventDefault();
      onResults(
        reply.calls.map((call, index) => ({
          role: "tool",
          tool_call_id: call.id,
          content: this.#calls[index].querySelector("textarea").value,
        })),
      );
    });
  }

  update() {
    const { pieces, reasoning, content, calls } = this.#reply;
    const [reasoningSpans, answerSpans] = align(pieces, [reasoning, content]);
    this.#reasoning.show(reasoningSpans);
    this.#answer.show(answerSpans);
    this.#part(".reasoning").hidden = !reasoning;
    this.#part(".calls").hidden = !calls.length;
    for (const [index, call] of calls.entries()) {
      if (!this.#calls[index]) {
        this.#calls[index] = fromTemplate("call-template");
        this.#part(".calls button").before(this.#calls[index]);
      }
      setText(this.#calls[index].querySelector("b"), call.function.name);
      setText(this.#calls[index].querySelector("span"), call.function.arguments);
    }
  }

  finish(problem) {
    const { tokens, opening, seed, finishReason, awaitsResults } = this.#reply;
    const length = tokens.length === 1 ? "1 token" : `${tokens.length} tokens`;
    const facts = [length, ENDINGS[finishReason], `seed ${seed}`, opening.model];
    this.update();
    this.root.ariaBusy = "false";
    this.#part(".error").textContent = problem;
    this.#part(".raw summary").textContent = facts.filter(Boolean).join(" · ");
    this.#part(".raw").hidden = this.#part(".actions").hidden = false;
    for (const call of this.#calls) call.querySelector("label").hidden = !awaitsResults;
    this.acceptResults(awaitsResults);
  }

  acceptResults(accepts) {
    this.#part(".calls button").hidden = !accepts;
    for (const call of this.#calls) call.querySelector("textarea").readOnly = !accepts;
  }

  /** Screen readers wait while the verdict is busy, and so skip the count. */
  showProgress(done) {
    const text = `Replaying: ${done} of ${this.#reply.tokens.length} tokens`;
    this.showVerdict({ outcome: "pending", text });
  }

  showVerdict({ outcome, text }) {
    Object.assign(this.#part(".verdict"), {
      ariaBusy: String(outcome === "pending"),
      className: `verdict ${outcome}`,
      textContent: text,
    });
  }

  #part(selector) {
    return this.root.querySelector(selector);
  }
}
