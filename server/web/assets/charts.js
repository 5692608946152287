// Charts of the server's last minute.

import { byId, fromTemplate } from "./dom.js";

const SAMPLES = 60; // The template's viewBox spans as many.

const rounded = (value) => Math.round(value).toLocaleString("en");

/** The least of 1, 2, 5, 10, 20 and so on that holds the value. */
function scaleFor(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 5, 10].find((step) => step * power >= value) * power;
}

class Chart {
  #root = fromTemplate("chart-template");
  #samples = [];
  #unit;

  constructor(title, unit = "") {
    this.#unit = unit;
    this.#root.querySelector("span").textContent = title;
    byId("charts").append(this.#root);
  }

  /** @param {number[]} values One for each line. */
  add(values, headline, note) {
    this.#samples = [...this.#samples, values].slice(-SAMPLES);
    const top = scaleFor(Math.max(...this.#samples.flat()));
    const start = SAMPLES - this.#samples.length;
    const lines = values.map((_, line) =>
      this.#samples.map((sample, index) => `${start + index},${1 - sample[line] / top}`).join(" "),
    );
    const part = (selector) => this.#root.querySelector(selector);
    part("polygon").setAttribute("points", `${start},1 ${lines[0]} ${SAMPLES - 1},1`);
    part("polyline").setAttribute("points", lines[0]);
    part(".second").setAttribute("points", lines[1] ?? "");
    part("b").textContent = headline;
    part(".note").textContent = note;
    part(".scale").textContent = `0–${rounded(top)}${this.#unit}`;
  }
}

const speed = new Chart("Tokens a second");
const queue = new Chart("Queue");
const cache = new Chart("KV cache", "%");
let previous = null;

/** @param {?object} stats From web/stats, or null after a gap, across which no rate is taken. */
export function plot(stats) {
  const before = previous;
  previous = stats;
  if (!stats || !before || stats.seconds <= before.seconds) return;
  const rate = (total) =>
    Math.max(0, stats[total] - before[total]) / (stats.seconds - before.seconds);
  const generated = rate("generated_tokens");
  const used = 100 * stats.cache_usage;
  const { running, waiting } = stats;
  speed.add([generated], rounded(generated), `and ${rounded(rate("prompt_tokens"))} prompt tokens`);
  queue.add([running, waiting], `${running} running`, `${waiting} waiting (dashed)`);
  cache.add([used], `${used.toFixed(1)}%`, "held by requests");
}
