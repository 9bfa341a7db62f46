// Questions that need an answer before the page goes on.

import { classes } from "../store.js";
import { t } from "../words/index.js";
import { button, icon, once, tag } from "./controls.js";
import { byKey, fill, h } from "./dom.js";

const MOST_CHOICES = 60;

/** `content(answer)` makes the inside. Resolves to what `answer` was given, or null. */
export function dialog(title, content, { closable = true, look = "plain" } = {}) {
  const opener = document.activeElement?.dataset.key;
  return new Promise((resolve) => {
    let result = null;
    const answer = (value) => {
      result = value;
      element.close();
    };
    const onclose = () => {
      if (!closable && result === null) return element.showModal();
      element.remove();
      if (opener) byKey(opener)?.focus();
      resolve(result);
    };
    const close = closable && button(t.close, () => answer(null), { icon: "close", look: "bare" });
    const top = h("header", {}, h("h3", {}, title), close);
    const element = h(`dialog.${look}`, { "aria-label": title, onclose }, top, content(answer));
    document.body.append(element);
    element.showModal();
  });
}

export const cleanName = (text) => text.normalize("NFC").replace(/\p{Cc}/gu, " ").trim();

export function form(submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h("form.row", { onsubmit }, children);
}

export function askSecret(title, help) {
  const input = h("input", { type: "password", autocomplete: "current-password", required: true, autofocus: true, "aria-label": title });
  const go = button(t.go, null, { look: "primary", type: "submit" });
  const content = (answer) => [h("p", {}, help), form(() => answer(input.value), input, go)];
  return dialog(title, content, { closable: false });
}

export function confirm(title, help, verb) {
  const go = (answer) => button(verb, () => answer(true), { look: "primary" });
  return dialog(title, (answer) => [h("p", {}, help), h(".actions.end", {}, go(answer))]);
}

/**
 * One of the classes, or {label} for a new one. Enter takes the marked choice: the first class that
 * matches, unless `prefersNew`.
 */
export function askClass(title, { except, value = "", listTitle, prefersNew = false } = {}) {
  return dialog(title, (answer) => {
    const list = h(".chips");
    const others = classes().filter(({ id }) => id !== except);
    let marked = null;
    const show = () => {
      const typed = input.value === input.defaultValue ? "" : cleanName(input.value);
      const place = ({ label }) => (label === typed ? -1 : label.toLowerCase().indexOf(typed.toLowerCase()) + 1);
      const matches = others.filter(place).sort((a, b) => place(a) - place(b)).slice(0, MOST_CHOICES);
      const fresh = typed && matches[0]?.label !== typed && { label: typed };
      marked = typed ? (prefersNew && fresh) || matches[0] || fresh : null;
      const choices = matches.map((each) => chip(each.label, () => answer(each)));
      if (fresh) choices.push(h("button.chip", { type: "button", onclick: () => answer(fresh) }, icon("plus"), (value ? t.newName : t.newClass)(typed)));
      choices[[...matches, fresh].indexOf(marked)]?.classList.add("marked");
      fill(list, choices);
    };
    const words = { placeholder: t.className, "aria-label": t.className };
    const input = h("input", { type: "text", maxlength: 255, autofocus: true, value, oninput: show, ...words });
    show();
    input.select();
    const go = button(t.ok, null, { look: "primary", type: "submit" });
    return [form(() => (marked || value) && answer(marked), input, go), others.length && h("p", {}, listTitle ?? t.orChoose), list];
  });
}

export function chip(label, onclick, key, shortcut) {
  const attributes = { type: "button", onclick: once(onclick), "data-key": key, "aria-keyshortcuts": shortcut };
  return h("button.chip", attributes, shortcut && h("kbd", { "aria-hidden": true }, shortcut), tag(label));
}
