// Talks to the server. URLs are relative, so that a proxy may add a prefix.

let key = "";

/** The key lives only in this variable. */
export function useKey(value) {
  key = value;
}

/** Throws an Error in the server's words, with the HTTP `status` if there was one. */
async function request(path, options = {}) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  // Under the page's own policy, some browsers send `Origin: null`, which the server refuses.
  const sent = fetch(path, { ...options, headers, referrerPolicy: "same-origin" });
  const response = await sent.catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function get(path) {
  return (await request(path, { cache: "no-store" })).json();
}

/**
 * Yields the chunks of a streamed chat. Leaving the loop early cancels the request.
 * @param {object} body
 * @param {AbortSignal} signal
 */
export async function* streamChat(body, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  try {
    for (;;) {
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      if (done) throw new Error("The connection broke before the reply ended.");
      const lines = (unread + value).split("\n");
      unread = lines.pop();
      for (const line of lines.filter((text) => text.startsWith("data: "))) {
        if (line === "data: [DONE]") return;
        const chunk = JSON.parse(line.slice("data: ".length));
        if (chunk.error) throw new Error(chunk.error.message);
        yield chunk;
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
