// Grids of small pictures that can be selected, by pointer or by keyboard.

import { request } from "../api.js";
import { changed, store } from "../store.js";
import { t } from "../words/index.js";
import { button, icon } from "./controls.js";
import { h } from "./dom.js";

const PAGE = 48;

const pictures = new Map(); // from a thumbnail's URL to its blob's, or to the promise of that

// An <img> cannot send the token, so thumbnails are fetched, each when it comes into view.
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting || !target.isConnected) watcher.unobserve(target);
    if (isIntersecting) load(target.dataset.url).then((url) => (target.src = url), () => {});
  }
}, { rootMargin: "300px" });

async function load(url) {
  if (!pictures.has(url)) pictures.set(url, request(url).then((r) => r.blob()).then(URL.createObjectURL));
  try {
    pictures.set(url, await pictures.get(url));
  } catch (error) {
    pictures.delete(url);
    throw error;
  }
  return pictures.get(url);
}

export function examplePicture(name) {
  const url = store.examples.get(name)?.thumbnail;
  const image = h("img", { alt: "", title: name, draggable: "false", "data-url": url });
  if (typeof pictures.get(url) === "string") image.src = pictures.get(url);
  else if (url) watcher.observe(image);
  return image;
}

/** The selection among the grids of one view. An item is {id, name, picture(), badge, look}. */
export class Tiles {
  selected = new Set();
  #shown = new Map();
  #anchor = null;

  constructor(view, { onMove, onDelete }) {
    Object.assign(this, { view, onMove, onDelete });
  }

  /** One stop for Tab; arrows move within it. Shift selects a run. */
  grid(group, items, { selectable = true } = {}) {
    const most = this.#shown.get(group) ?? PAGE;
    const tiles = items.slice(0, most).map((item, place) => {
      const inside = [item.picture(), item.badge && h("span.badge", {}, item.badge)];
      const look = `.tile.${item.look ?? "plain"}`;
      if (!selectable) return h(look, { role: "img", "aria-label": item.name }, inside);
      const attributes = {
        type: "button",
        tabindex: place ? -1 : 0,
        title: item.name,
        "aria-label": [item.name, item.badge].filter(Boolean).join(", "),
        "aria-pressed": this.selected.has(item.id),
        "data-key": `${this.view} tile ${item.id}`,
        onclick: (event) => this.#toggle(items, place, event.shiftKey),
        onkeydown: (event) => this.#onKey(event, tiles, place, item),
      };
      return h(`button${look}`, attributes, inside, h("span.mark", {}, icon("tick")));
    });
    const onclick = () => (this.#shown.set(group, most + 4 * PAGE), changed());
    const rest = items.length - most;
    const more = { type: "button", onclick, "aria-label": t.showMore, "data-key": `${this.view} more ${group}` };
    return h(".tiles", { role: "group", "aria-label": group }, tiles, rest > 0 && h("button.tile.more", more, `+${rest}`));
  }

  /** Empties the selection, and returns what it held. */
  take() {
    const ids = [...this.selected];
    this.selected.clear();
    changed();
    return ids;
  }

  toolbar(...actions) {
    const clear = button(t.deselect, () => this.take(), { icon: "close", look: "bare" });
    const count = h("strong", {}, t.selected(this.selected.size));
    return this.selected.size && h(".selection", { role: "toolbar" }, count, actions, clear);
  }

  #toggle(items, place, isRun) {
    const start = isRun ? items.findIndex(({ id }) => id === this.#anchor) : -1;
    if (start >= 0) {
      const run = items.slice(Math.min(start, place), Math.max(start, place) + 1);
      for (const { id } of run) this.selected.add(id);
    } else if (!this.selected.delete(items[place].id)) this.selected.add(items[place].id);
    this.#anchor = items[place].id;
    changed();
  }

  #onKey(event, tiles, place, item) {
    const across = tiles.filter((tile) => tile.offsetTop === tiles[0].offsetTop).length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
    if (step) tiles[place + step]?.focus();
    else if (event.key === "Escape") this.take();
    else if (event.key === "m" && !event.ctrlKey && !event.metaKey) this.#act(item, this.onMove);
    else if (["Delete", "Backspace"].includes(event.key)) this.#act(item, this.onDelete);
    else return;
    event.preventDefault();
  }

  #act(item, action) {
    if (action && !this.selected.size) this.selected.add(item.id);
    action?.();
  }
}
