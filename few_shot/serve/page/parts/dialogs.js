// Questions that need an answer before the page goes on.

import { labels } from "../store.js";
import { t } from "../words/index.js";
import { button, tag } from "./controls.js";
import { byKey, fill, h } from "./dom.js";

const MOST_CHOICES = 60;

/** `content(answer)` makes the inside. Resolves to what `answer` was given, or null. */
export function dialog(title, content, { closable = true } = {}) {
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
    const element = h("dialog", { "aria-label": title, onclose }, top, content(answer));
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

/** One of the classes, or a new name. */
export function askClass(title, { except, value = "", listTitle } = {}) {
  return dialog(title, (answer) => {
    const list = h(".chips");
    const others = labels().filter((label) => label !== except);
    const show = (typed) => {
      const matches = others.filter((label) => label.toLowerCase().includes(typed.toLowerCase()));
      fill(list, matches.slice(0, MOST_CHOICES).map((label) => chip(label, () => answer(label))));
    };
    const oninput = () => show(cleanName(input.value));
    const words = { placeholder: t.className, "aria-label": t.className };
    const input = h("input", { type: "text", maxlength: 255, autofocus: true, value, oninput, ...words });
    const submit = () => cleanName(input.value) && answer(cleanName(input.value));
    show("");
    input.select();
    const go = button(t.ok, null, { look: "primary", type: "submit" });
    return [form(submit, input, go), others.length && h("p", {}, listTitle ?? t.orChoose), list];
  });
}

export function chip(label, onclick, key) {
  return h("button.chip", { type: "button", onclick, "data-key": key }, tag(label));
}
