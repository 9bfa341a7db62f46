// Making elements. Text only ever becomes text nodes, so no name can turn into markup.

/** h("button.primary", {onclick}, "Go"). Keys that start with "--" set CSS variables. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined) continue;
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (typeof value === "boolean" && !name.startsWith("aria-")) element.toggleAttribute(name, value);
    else element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** An element that `redraw` replaces hands the focus to its successor, which has its data-key. */
export function keepingFocus(redraw) {
  const before = document.activeElement;
  const key = before?.dataset?.key;
  const near = before?.closest("main > section");
  redraw();
  if (!before || before === document.activeElement) return;
  const next = before.isConnected ? before : key && byKey(key);
  (next || near?.querySelector("h2"))?.focus({ preventScroll: true });
}

export const byKey = (key) => document.querySelector(`[data-key="${CSS.escape(key)}"]`);

export function saveAs(blob, name) {
  const url = URL.createObjectURL(blob);
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Rounded down, so that only certainty reads 100%. */
export const percent = (share) => `${Math.floor(share * 100 + 1e-6)}%`;
