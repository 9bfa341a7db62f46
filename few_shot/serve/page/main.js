// Starts the page, and draws it again when the classifier, the language or the tab changes.

import { keepingFocus } from "./parts/dom.js";
import { complain } from "./parts/notices.js";
import { follow, onChange, store } from "./store.js";
import * as check from "./views/check.js";
import * as frame from "./views/frame.js";
import * as sort from "./views/sort.js";
import * as teach from "./views/teach.js";
import * as trial from "./views/try.js";

function draw() {
  keepingFocus(() => {
    frame.draw();
    if (store.info) for (const view of [teach, trial, sort, check]) view.draw();
  });
}

onChange(draw);
addEventListener("hashchange", () => {
  draw();
  scrollTo(0, 0);
});
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  complain(event.reason);
});
draw();
follow();
