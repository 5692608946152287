// Starts the page, and keeps in touch with the server: its key, its models and its load.

import { get, useKey } from "./api.js";
import { plot } from "./charts.js";
import { startChat } from "./chat.js";
import { byId, setText } from "./dom.js";
import { offerModels } from "./settings.js";

const POLL_MS = 1000;
const POLLS_PER_MODEL_LIST = 10;
const connection = byId("connection");
const keyForm = byId("key-form");

let goodPolls = 0;
let isPolling = false;
let hasTriedKey = false;

function askForKey(refusal) {
  keyForm.hidden = false;
  byId("key-error").textContent = hasTriedKey ? refusal : "";
  byId("key").focus();
}

async function poll() {
  if (isPolling || document.hidden || !keyForm.hidden) return;
  isPolling = true;
  try {
    if (goodPolls % POLLS_PER_MODEL_LIST === 0) {
      const models = (await get("v1/models")).data;
      offerModels(models);
      setText(connection, models[0].id);
    }
    plot(await get("web/stats"));
    goodPolls++;
  } catch (error) {
    goodPolls = 0;
    plot(null);
    setText(connection, error.status === 401 ? "Waiting for a key" : error.message);
    if (error.status === 401) askForKey(error.message);
  }
  connection.classList.toggle("ready", goodPolls > 0);
  isPolling = false;
}

keyForm.addEventListener("submit", (event) => {
  event.preventDefault();
  useKey(byId("key").value.trim());
  hasTriedKey = true;
  keyForm.reset();
  keyForm.hidden = true;
  byId("message").focus();
  poll();
});
document.addEventListener("visibilitychange", () => plot(null));

startChat();
setInterval(poll, POLL_MS);
poll();
