// The list of what else the model might have written in a token's place.

import { byId, element } from "./dom.js";

const GAP = 6;
const popup = byId("alternatives");
let anchor = null;

const spelling = ({ token }) =>
  token.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→");

function percent({ logprob }) {
  const value = 100 * Math.exp(logprob);
  return value < 0.1 ? "<0.1%" : `${value.toFixed(1)}%`;
}

function row(candidate, isChosen) {
  const made = element(
    "li",
    isChosen ? "chosen" : "",
    element("span", "code", spelling(candidate)),
    element("span", "", percent(candidate)),
  );
  made.style.setProperty("--share", `${100 * Math.exp(candidate.logprob)}%`);
  return made;
}

/** @param {import("./reply.js").Token} token */
function listing(token) {
  const top = token.top_logprobs;
  const rank = top.findIndex((one) => one.token === token.token && one.logprob === token.logprob);
  const rows = top.map((candidate, index) => row(candidate, index === rank));
  if (rank < 0) rows.push(row(token, true));
  const details = `token ${token.id} · logprob ${token.logprob.toFixed(4)}`;
  return [element("ol", "", ...rows), element("p", "quiet", details)];
}

/** The same list as a sentence, for screen readers. */
export function describe(token) {
  const say = (candidate) => `${candidate.token.trim() || "white space"} ${percent(candidate)}`;
  return `${say(token)}. Likeliest: ${token.top_logprobs.map(say).join(", ")}.`;
}

function place() {
  // A token's leading space may hang on the line before it.
  const { left, top, bottom } = [...anchor.getClientRects()].at(-1);
  const { clientWidth } = byId("scroller");
  const fitsBelow = bottom + popup.offsetHeight + GAP < innerHeight;
  const y = fitsBelow ? bottom + GAP : top - popup.offsetHeight - GAP;
  popup.style.left = `${Math.max(GAP, Math.min(left, clientWidth - popup.offsetWidth - GAP))}px`;
  popup.style.top = `${Math.max(GAP, y)}px`;
}

export function showAlternatives(node, tokens) {
  hideAlternatives();
  anchor = node;
  anchor.classList.add("current");
  popup.replaceChildren(...tokens.flatMap(listing));
  popup.hidden = false;
  place();
}

export function hideAlternatives() {
  anchor?.classList.remove("current");
  anchor = null;
  popup.hidden = true;
}

const follow = () => (anchor?.getClientRects().length ? place() : hideAlternatives());
addEventListener("scroll", follow, { capture: true });
addEventListener("resize", follow);
addEventListener("keydown", (event) => event.key === "Escape" && hideAlternatives());
