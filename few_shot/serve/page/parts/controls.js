// Icons, buttons and the other small pieces that every view uses.

import { hueOf } from "../store.js";
import { h } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const ICONS = {
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  tick: "M5 12.5l4.5 4.5L19 7.5",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2.5-2.5L20 17M15.5 9h.01",
  folder: "M3 6h6l2 2.5h10V19H3z",
  camera: "M3 8h4l2-3h6l2 3h4v11H3zM12 9.8a3.2 3.2 0 100 6.4 3.2 3.2 0 000-6.4",
  pen: "M3 17c3-9 6-13 7.5-11.5S7 17 10 18s5-7 7-6-.5 5 4 4",
  rename: "M4 20l1-4.5L16 4.5 19.5 8l-11 11zM13.5 7l3.5 3.5",
  bin: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
  download: "M12 4v11M7 10.5l5 5 5-5M5 20h14",
  move: "M4 12h15M13 6l6 6-6 6",
  again: "M19 12a7 7 0 11-2.5-5.4M19 4v4.5h-4.5",
  enlarge: "M10.5 4a6.5 6.5 0 100 13 6.5 6.5 0 000-13M15.5 15.5L20 20M8 10.5h5M10.5 8v5",
  warning: "M12 4l9 16H3zM12 10.5v4M12 17.2v.01",
  teach: "M4 4h7v7H4zM13 4h7v7h-7zM4 13h7v7H4zM16.5 13v7M13 16.5h7",
  try: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5M12 9a3 3 0 100 6 3 3 0 000-6",
  sort: "M12 4l9 4.5-9 4.5-9-4.5zM3 12.5l9 4.5 9-4.5M3 16.5l9 4.5 9-4.5",
  check: "M12 3a9 9 0 100 18 9 9 0 000-18M8 12.3l3 3 5-6",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

/** The second click of a double click may land on what has taken the first button's place. */
export const once = (onclick) => (event) => event.detail > 1 || onclick(event);

/** `look` is a class: primary, quiet, or bare for the icon alone. */
export function button(text, onclick, { icon: name, look = "plain", key, ...rest } = {}) {
  const named = look === "bare" ? { "aria-label": text, title: text } : {};
  const attributes = { type: "button", onclick: onclick && once(onclick), "data-key": key, ...named, ...rest };
  return h(`button.button.${look}`, attributes, name && icon(name), look !== "bare" && h("span", {}, text));
}

/** A class's name beside its colour. */
export function tag(label) {
  return h("span.tag", { "--hue": hueOf(label), title: label }, h("bdi", {}, String(label)));
}

export function heading(id, title, help, ...actions) {
  const words = h("div", {}, h("h2", { id: `${id}-title`, tabindex: -1 }, title), h("p", {}, help));
  return h(".heading", {}, words, h(".actions", {}, actions));
}

export function emptyState(name, title, help, ...actions) {
  const picture = h(".emblem", {}, icon(name));
  return h(".empty", {}, picture, h("h3", {}, title), h("p", {}, help), h(".actions", {}, actions));
}

export function bar(label, share, figure) {
  const track = h(".track", { "--hue": hueOf(label), "--share": share }, h("i"));
  return h("li.bar", {}, tag(label), track, h("span.figure", {}, figure));
}
