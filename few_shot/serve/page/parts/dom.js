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

/**
 * An element that `redraw` replaces hands the focus to its successor, which has its data-key. One
 * that has none hands it to its nearest neighbour, so that the page stays where it is.
 */
export function keepingFocus(redraw) {
  const before = document.activeElement;
  const near = before?.closest("main > section");
  const keys = neighbours(before, near);
  redraw();
  if (!before || before === document.activeElement) return;
  const next = before.isConnected ? before : byKey(keys.find(byKey));
  (next || near?.querySelector("h2"))?.focus({ preventScroll: true });
}

/** Their keys: its own, those in its own grid or card, and then the section's. */
function neighbours(element, section) {
  const around = (within) => {
    const keys = [...(within?.querySelectorAll("[data-key]") ?? [])].map(({ dataset }) => dataset.key);
    const place = keys.indexOf(element.dataset.key);
    return [...keys.slice(place + 1), ...keys.slice(0, Math.max(place, 0)).reverse()];
  };
  return element?.dataset?.key ? [element.dataset.key, ...[element.closest(".tiles"), element.closest("article"), section].flatMap(around)] : [];
}

export const byKey = (key) => document.querySelector(`[data-key="${CSS.escape(key)}"]`);

export function saveAs(blob, name) {
  const url = URL.createObjectURL(blob);
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Rounded down, so that only certainty reads 100%. */
export const percent = (share) => `${Math.floor(share * 100 + 1e-6)}%`;
