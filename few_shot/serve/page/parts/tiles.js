// Grids of small pictures that can be selected, by pointer or by keyboard.

import { changed } from "../store.js";
import { t } from "../words/index.js";
import { button, icon } from "./controls.js";
import { h } from "./dom.js";
import { enlarge, picture } from "./pictures.js";

const PAGE = 48;

/** The selection among the grids of one view. An item is {id, name, badge, look, action()}. */
export class Tiles {
  selected = new Map(); // the items, by id
  #shown = new Map();
  #anchor = null;

  constructor(view, { onMove, onDelete, options = () => ({}) }) {
    Object.assign(this, { view, onMove, onDelete, options });
  }

  /** How many of a group's items are to be shown. */
  shown(group, first = PAGE) {
    return this.#shown.get(group) ?? first;
  }

  /** One stop for Tab; arrows move within it. Shift selects a run. `total` counts those not given too. */
  grid(group, title, items, { selectable = true, total = items.length, first } = {}) {
    const most = this.shown(group, first);
    const tiles = items.slice(0, most).map((item, place) => {
      const attributes = {
        type: "button",
        tabindex: place ? -1 : 0,
        title: item.name,
        "aria-label": [item.name, item.badge].filter(Boolean).join(", "),
        "aria-pressed": selectable ? this.selected.has(item.id) : null,
        "data-key": `${this.view} tile ${group} ${item.id}`,
        onclick: (event) => (selectable && !event.target.closest(".lens") ? this.#toggle(items, place, event.shiftKey) : this.#enlarge(item)),
        onkeydown: (event) => this.#onKey(event, tiles, place, item, selectable),
      };
      const marks = [selectable && h("span.mark", {}, icon("tick")), h("span.lens", { title: t.enlarge }, icon("enlarge"))];
      const badge = item.badge && h("span.badge", {}, item.badge);
      return h(`button.tile.${item.look ?? "plain"}`, attributes, picture(item, this.options()), badge, marks);
    });
    const onclick = () => (this.#shown.set(group, most + 4 * PAGE), changed());
    const more = { type: "button", onclick, "aria-label": t.showMore, "data-key": `${this.view} more ${group}` };
    const cells = tiles.map((tile, place) => (items[place].action ? h(".cell", {}, tile, items[place].action()) : tile));
    return h(".tiles", { role: "group", "aria-label": title }, cells, total > most && h("button.tile.more", more, `+${total - most}`));
  }

  /** Drops from the selection what is no longer there. */
  keepOnly(ids) {
    for (const id of this.selected.keys()) if (!ids.has(id)) this.selected.delete(id);
  }

  /** Empties the selection, and returns the ids that it held. */
  take() {
    const ids = [...this.selected.keys()];
    this.selected.clear();
    changed();
    return ids;
  }

  toolbar(...actions) {
    const clear = button(t.deselect, () => this.take(), { icon: "close", look: "bare" });
    const count = h("strong", {}, t.selected(this.selected.size));
    const lens = this.selected.size === 1 && button(t.enlarge, () => this.#enlarge(...this.selected.values()), { icon: "enlarge", look: "bare" });
    return this.selected.size && h(".selection", { role: "toolbar" }, count, actions, lens, clear);
  }

  #enlarge(item) {
    return enlarge(item, this.options());
  }

  #toggle(items, place, isRun) {
    const start = isRun ? items.findIndex(({ id }) => id === this.#anchor) : -1;
    if (start >= 0) {
      const run = items.slice(Math.min(start, place), Math.max(start, place) + 1);
      for (const item of run) this.selected.set(item.id, item);
    } else if (!this.selected.delete(items[place].id)) this.selected.set(items[place].id, items[place]);
    this.#anchor = items[place].id;
    changed();
  }

  #onKey(event, tiles, place, item, selectable) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const across = tiles.filter((tile) => tile.getBoundingClientRect().top === tiles[0].getBoundingClientRect().top).length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
    if (step) tiles[place + step]?.focus();
    else if (event.key === "Escape") this.take();
    else if (event.key === "z") this.#enlarge(item);
    else if (!selectable || event.repeat) return;
    else if (event.key === "m") this.#act(item, this.onMove);
    else if (["Delete", "Backspace"].includes(event.key)) this.#act(item, this.onDelete);
    else return;
    event.preventDefault();
  }

  #act(item, action) {
    if (action && !this.selected.size) this.selected.set(item.id, item);
    action?.();
  }
}
