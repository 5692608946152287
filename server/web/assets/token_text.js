// Text that is coloured token by token. It is one tab stop, and the arrow keys move within it.

import { describe, hideAlternatives, showAlternatives } from "./alternatives.js";
import { announce, element } from "./dom.js";

function band({ tokens }) {
  const probability = Math.exp(tokens.reduce((sum, token) => sum + token.logprob, 0));
  if (probability > 0.9) return "sure";
  if (probability > 0.5) return "likely";
  return probability > 0.1 ? "open" : "rare";
}

export class TokenText {
  #root = element("div", "tokens");
  /** @type {import("./alignment.js").Span[]} One for each child of the root. */
  #spans = [];
  #current = -1;

  constructor(parent, label) {
    const root = this.#root;
    Object.assign(root, { tabIndex: 0, role: "group", ariaLabel: label, dir: "auto" });
    root.setAttribute("aria-describedby", "token-hint");
    const point = ({ target }) => this.#select([...root.children].indexOf(target));
    // Not pointerover, which also fires when text scrolls under a resting mouse.
    root.addEventListener("mousemove", point);
    root.addEventListener("click", point);
    root.addEventListener("pointerleave", ({ pointerType }) => {
      if (pointerType !== "touch") hideAlternatives();
    });
    root.addEventListener("blur", hideAlternatives);
    root.addEventListener("keydown", (event) => this.#move(event));
    parent.append(root);
  }

  /** Keeps the nodes that have not changed, and so the reader's selection. */
  show(spans) {
    const isKept = (old, index) =>
      old.text === spans[index]?.text && old.piece === spans[index].piece;
    let kept = 0;
    while (kept < this.#spans.length && isKept(this.#spans[kept], kept)) kept++;
    while (this.#root.children.length > kept) this.#root.lastChild.remove();
    for (const { text, piece } of spans.slice(kept)) {
      this.#root.append(element("span", piece ? band(piece) : "", text));
    }
    this.#spans = spans;
  }

  #select(index) {
    const piece = this.#spans[index]?.piece;
    if (index >= 0) this.#current = index;
    if (piece) showAlternatives(this.#root.children[index], piece.tokens);
    else hideAlternatives();
    return piece;
  }

  #move(event) {
    const last = this.#spans.length - 1;
    const current = this.#current;
    const wanted = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: last }[
      event.key
    ];
    if (wanted === undefined || event.altKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const index = Math.max(0, Math.min(wanted, last));
    this.#root.children[index].scrollIntoView({ block: "nearest" });
    announce(this.#select(index)?.tokens.map(describe).join(" ") ?? "");
  }
}
