// Messages at the foot of the page: what was done, what went wrong, and how far long work is.

import { t } from "../words/index.js";
import { button, icon } from "./controls.js";
import { h } from "./dom.js";

const LIFETIME = 8000;

const area = document.getElementById("notices");
let passing = null;

/** One with `details` is a fault, and stays until it is closed. Any other replaces the last. */
export function notify(text, { undo, retry, details } = {}) {
  const close = () => notice.remove();
  const then = (action) => () => (close(), action());
  const notice = h(
    details ? ".notice.fault" : ".notice",
    { role: details ? "alert" : "status" },
    icon(details ? "warning" : "tick"),
    h(".words", {}, text, details && h("ul", {}, details.map((line) => h("li", {}, line)))),
    undo && button(t.undo, then(undo), { look: "quiet", "aria-keyshortcuts": "Control+Z" }),
    retry && button(t.tryAgain, then(retry), { look: "quiet" }),
    button(t.close, close, { icon: "close", look: "bare" }),
  );
  // One that can be tried again holds work of its own, however alike its words are.
  for (const other of [...area.children]) if (!retry && other.textContent === notice.textContent) other.remove();
  if (!details) {
    passing?.remove();
    passing = notice;
    const fade = () => (notice.matches(":hover, :focus-within") ? setTimeout(fade, 1000) : close());
    setTimeout(fade, LIFETIME);
  }
  area.append(notice);
}

export function complain(error, retry) {
  notify(t.failed, { details: [error?.message ?? String(error)], retry });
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
