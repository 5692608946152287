// Builds elements. Strings only ever become text nodes, so nothing is parsed as HTML.

export const byId = (id) => document.getElementById(id);

/** @param {...(Node|string)} children */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

/** Leaves equal text alone, since a live region would read it again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Says it to screen readers only. */
export function announce(text) {
  byId("announcer").textContent = text;
}
