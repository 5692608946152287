// Finds which tokens wrote a reply's reasoning and its answer. The API gives both as plain text,
// and one list of tokens that also holds the markers around them.

/** @typedef {{text: string, piece?: import("./reply.js").Piece}} Span */

/**
 * Cuts each text into spans, which always join to that text.
 * @param {import("./reply.js").Piece[]} pieces
 * @param {string[]} texts In the order in which the model wrote them.
 * @returns {Span[][]}
 */
export function align(pieces, texts) {
  const written = pieces.map((piece) => piece.text).join("");
  const owners = pieces.flatMap((piece) => Array(piece.text.length).fill(piece));
  const isEdge = (at) => owners[at - 1] !== owners[at] || /\s/.test(written[at - 1] + written[at]);
  let cursor = 0;

  // Prefers whole tokens, so that the answer "think" is not found inside "</think>".
  function find(text) {
    const first = written.indexOf(text, cursor);
    for (let at = first; at >= 0; at = written.indexOf(text, at + 1)) {
      if (isEdge(at) && isEdge(at + text.length)) return at;
    }
    return first;
  }

  // A marker may lie in the middle of a text, so shorter starts are tried too.
  function findStart(text) {
    for (let length = text.length; length > 0; length >>= 1) {
      const at = find(text.slice(0, length));
      if (at >= 0) return { at, length };
    }
    return { at: -1, length: 1 };
  }

  return texts.map((text) => {
    const spans = [];
    for (let done = 0; done < text.length; ) {
      const { at, length } = findStart(text.slice(done));
      for (let offset = 0; offset < length; offset++) {
        const piece = at < 0 ? undefined : owners[at + offset];
        if (!spans.length || spans.at(-1).piece !== piece) spans.push({ text: "", piece });
        spans.at(-1).text += text[done++];
      }
      if (at >= 0) cursor = at + length;
    }
    return spans;
  });
}
