// Turns the settings into a request. What is left empty is not sent, so the model's defaults hold.

import { byId } from "./dom.js";

const ALTERNATIVES = 5;
const form = byId("settings");
const fields = form.elements;

function reject(field, message) {
  const fold = field.closest("details");
  if (fold) fold.open = true;
  field.focus();
  throw new Error(`${field.ariaLabel ?? field.labels[0].textContent.trim()}: ${message}`);
}

function json(field) {
  try {
    return field.value.trim() ? JSON.parse(field.value) : undefined;
  } catch (error) {
    return reject(field, error.message);
  }
}

/** Takes bare functions as well as OpenAI's wrapped ones. */
function tools() {
  const given = json(fields.tools);
  const wrap = (tool) => (tool?.type ? tool : { type: "function", function: tool });
  return given === undefined ? undefined : [given].flat().map(wrap);
}

/** Throws if a setting cannot be read. Ranges are for the server to judge. */
export function buildRequest(messages) {
  const system = fields.system.value;
  const request = {
    model: fields.model.value || undefined,
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    tools: tools(),
    stream: true,
    logprobs: true,
    top_logprobs: ALTERNATIVES,
    return_token_ids: true,
  };
  for (const input of form.querySelectorAll("input")) {
    if (!input.validity.valid) reject(input, input.validationMessage);
    // The seed stays a string, since it may have 64 bits.
    const value = input.type === "number" ? input.valueAsNumber : input.value;
    if (input.value) request[input.name] = value;
  }
  const schema = json(fields.schema);
  if (schema !== undefined) {
    request.response_format = { type: "json_schema", json_schema: { name: "answer", schema } };
  }
  return request;
}

/** A chosen adapter stays listed after it is unloaded, so that no other model answers for it. */
export function offerModels(models) {
  const select = fields.model;
  const isServed = (name) => models.some((model) => model.id === name);
  for (const option of [...select.options]) {
    if (!isServed(option.value) && !option.selected) option.remove();
  }
  for (const { id, parent } of models) {
    if ([...select.options].some((option) => option.value === id)) continue;
    select.add(new Option(parent ? `${id} (adapter)` : id, id));
  }
}
