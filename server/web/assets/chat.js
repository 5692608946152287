// The conversation. It has one request under way at a time, be that a new turn or a replay.

import { streamChat } from "./api.js";
import { announce, byId, element } from "./dom.js";
import { replay } from "./replay.js";
import { Reply } from "./reply.js";
import { ReplyView } from "./reply_view.js";
import { buildRequest } from "./settings.js";

const NEAR_THE_END = 60;
const input = byId("message");
const turns = byId("turns");
const scroller = byId("scroller");

let history = [];
let latestView = null;
/** @type {?AbortController} */
let running = null;

function showBusy(isBusy) {
  if (document.activeElement.matches("#send, #stop")) input.focus();
  byId("send").hidden = isBusy;
  byId("stop").hidden = !isBusy;
  turns.classList.toggle("busy", isBusy);
}

/** @param {(signal: AbortSignal) => Promise<void>} work */
async function runAlone(work) {
  if (running) return;
  running = new AbortController();
  byId("chat-error").textContent = "";
  showBusy(true);
  try {
    await work(running.signal);
  } catch (error) {
    if (!running.signal.aborted) byId("chat-error").textContent = error.message;
  }
  running = null;
  showBusy(false);
}

/** Follows the end of the chat, unless the reader has scrolled away from it. */
function keepingEndInView(change) {
  const distance = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  change();
  if (distance < NEAR_THE_END) scroller.scrollTop = scroller.scrollHeight;
}

function viewOf(reply) {
  const view = new ReplyView(reply, {
    onResults: (results) => runAlone((signal) => takeTurn(results, signal)),
    onReplay: () =>
      runAlone(async (signal) => {
        view.showProgress(0);
        const verdict = await replay(reply, signal, (done) => view.showProgress(done));
        keepingEndInView(() => view.showVerdict(verdict));
      }),
  });
  return view;
}

/** Draws at most once a frame, however fast the chunks come. */
async function receive(reply, view, signal) {
  let frame = 0;
  try {
    for await (const chunk of streamChat(reply.request, signal)) {
      reply.add(chunk);
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        keepingEndInView(() => view.update());
      });
    }
  } finally {
    cancelAnimationFrame(frame);
  }
}

/** Throws if no reply began, and then leaves the chat as it was. */
async function takeTurn(messages, signal, question) {
  const reply = new Reply(buildRequest([...history, ...messages]));
  const view = viewOf(reply);
  const turn = element("div", "turn", view.root);
  if (question) turn.prepend(Object.assign(element("p", "question", question), { dir: "auto" }));
  turns.append(turn);
  scroller.scrollTop = scroller.scrollHeight;
  let problem = "";
  try {
    await receive(reply, view, signal);
  } catch (error) {
    if (!reply.tokens.length) {
      turn.remove();
      throw error;
    }
    if (!signal.aborted) problem = error.message;
  }
  if (!turn.isConnected) return; // A new chat has begun.
  history.push(...messages, reply.toMessage());
  if (latestView?.root.contains(document.activeElement)) input.focus();
  latestView?.acceptResults(false);
  latestView = view;
  keepingEndInView(() => view.finish(problem));
  const calls = reply.calls.map((call) => `Calls ${call.function.name}.`);
  announce([reply.content, ...calls].join(" "));
}

async function sendMessage(signal) {
  const content = input.value;
  input.value = "";
  try {
    await takeTurn([{ role: "user", content }], signal, content);
  } catch (error) {
    input.value ||= content;
    throw error;
  }
}

export function startChat() {
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    runAlone(sendMessage);
  });
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (input.value) input.form.requestSubmit();
  });
  byId("stop").addEventListener("click", () => running?.abort());
  byId("new-chat").addEventListener("click", () => {
    running?.abort();
    history = [];
    turns.replaceChildren();
    byId("chat-error").textContent = "";
    input.focus();
  });
}
