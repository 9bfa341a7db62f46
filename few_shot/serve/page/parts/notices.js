// Messages at the foot of the page: what was done, what went wrong, and how far long work is.

import { t } from "../words/index.js";
import { button, icon } from "./controls.js";
import { h } from "./dom.js";

const LIFETIME = 8000;
const MOST_DETAILS = 50;

const area = document.getElementById("notices");
let undos = []; // They outlive their notices, for Ctrl+Z.
let passing = null;

/** One with `details` is a fault, and stays until it is closed. Any other replaces the last. */
export function notify(text, { undo, details, isUndoByKey = true } = {}) {
  const close = () => notice.remove();
  const run = () => {
    undos = undos.filter((each) => each !== run);
    close();
    return undo();
  };
  const list = details && h("ul", {}, details.slice(0, MOST_DETAILS).map((line) => h("li", {}, line)));
  const notice = h(
    details ? ".notice.fault" : ".notice",
    { role: details ? "alert" : "status" },
    icon(details ? "warning" : "tick"),
    h(".words", {}, text, list),
    undo && button(t.undo, run, { look: "quiet", "aria-keyshortcuts": "Control+Z" }),
    button(t.close, close, { icon: "close", look: "bare" }),
  );
  if (undo && isUndoByKey) undos.push(run);
  for (const other of [...area.children]) if (other.textContent === notice.textContent) other.remove();
  if (!details) {
    passing?.remove();
    passing = notice;
    const fade = () => (notice.matches(":hover, :focus-within") ? setTimeout(fade, 1000) : close());
    setTimeout(fade, LIFETIME);
  }
  area.append(notice);
}

export function complain(error) {
  console.error(error);
  notify(t.failed, { details: [error?.message ?? String(error)] });
}

/** `work` calls `advance(count)`, which is false once the user has stopped it. 0 is no known total. */
export async function withProgress(title, total, work) {
  let done = 0;
  let wanted = true;
  const count = h("span.figure", {}, total > 1 && `0 / ${total}`);
  const meter = h("progress", { "aria-label": title, max: total || null, value: total > 8 ? 0 : null });
  const stop = button(t.stop, () => ((wanted = false), (stop.disabled = true)), { look: "quiet" });
  const notice = h(".notice.busy", {}, h(".words", {}, title, count, meter), total > 8 && stop);
  const advance = (step) => {
    meter.value = done += step;
    count.textContent = `${done} / ${total}`;
    return wanted;
  };
  area.append(notice);
  try {
    return await work({ advance });
  } finally {
    notice.remove();
  }
}

addEventListener("keydown", (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z" && !event.shiftKey;
  // During an edit, it would undo the one before.
  const isFree = !event.repeat && !document.querySelector("dialog, .notice.busy");
  if (isUndo && isFree && undos.length && !event.target.matches("input[type=text]")) {
    event.preventDefault();
    undos.at(-1)();
  }
});
