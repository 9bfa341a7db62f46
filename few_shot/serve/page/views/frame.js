// What surrounds the views: tabs, downloads, the language, and whether edits are kept.

import { setPasteTarget } from "../inputs/files.js";
import { button, emptyState, icon } from "../parts/controls.js";
import { fill, h } from "../parts/dom.js";
import { giveUp, queue } from "../queue.js";
import { changed, store } from "../store.js";
import { otherLanguage, switchLanguage, t } from "../words/index.js";
import { offerDownloads } from "./downloads.js";

const tabIds = () => ["teach", "try", "sort", ...(store.info?.inspects ? [] : ["check"])];

const brand = h("h1", {}, h("img", { src: "page/logo.svg", alt: "" }), "few-shot");
const dismissed = new Set();
let home = null; // the tab that the page opened with

export function currentTab() {
  const asked = location.hash.slice(2);
  if (store.info) home ??= store.info.read_only ? "try" : store.info.pile ? "sort" : "teach";
  return tabIds().includes(asked) ? asked : home;
}

/** On a wide screen, Try also stands beside Teach. */
export const isShown = (id) => document.getElementById(id).offsetParent !== null;

setPasteTarget(() => {
  const active = currentTab() === "teach" && document.querySelector("#teach .active");
  const beside = currentTab() === "teach" && isShown("try") && store.info?.ready;
  return active || document.getElementById(beside ? "try" : currentTab());
});

export function draw() {
  const { info } = store;
  document.querySelector("main").dataset.tab = info ? currentTab() : "";
  const tabs = tabIds().map((id) => {
    const attributes = { href: `#/${id}`, "aria-current": id === currentTab() ? "page" : null };
    return h("a", { ...attributes, "data-key": `tab ${id}` }, icon(id), t.tabs[id]);
  });
  const translate = () => (switchLanguage(), changed());
  fill(
    document.getElementById("top"),
    brand,
    h("nav", {}, tabs),
    h(
      ".actions",
      {},
      info && status(info),
      info && button(t.download, offerDownloads, { icon: "download", key: "download" }),
      button(otherLanguage().name, translate, { look: "quiet", key: "language", lang: otherLanguage().code }),
    ),
  );
  const isAtRisk = info && !info.saved_as && !info.read_only;
  const banner = (...content) => h("p", {}, icon("warning"), content);
  const waiting = queue.isWaiting && banner(t.waiting(queue.length), button(t.giveUp, giveUp, { look: "quiet", key: "give up" }));
  fill(document.getElementById("banner"), waiting || (store.isOffline && banner(t.offline)), isAtRisk && banner(t.notSaved), info && warnings());
}

function warnings() {
  return store.info.warnings.filter((text) => !dismissed.has(text)).map((text) => {
    const close = button(t.close, () => (dismissed.add(text), changed()), { icon: "close", look: "bare" });
    return h("p", {}, icon("warning"), h("span", {}, h("strong", {}, t.unsuited), " ", t.serverWords(text)), close);
  });
}

function status({ read_only, saved_as }) {
  if (read_only) return h("span.status", {}, t.readOnly);
  if (queue.isWaiting || queue.wasRefused) return h("span.status.unsaved", { title: t.unsaved }, icon("warning"), h("span", {}, t.unsaved));
  const words = queue.length ? t.saving : t.savedTo(saved_as);
  return saved_as && h("span.status.saved", { title: words }, icon(queue.length ? "again" : "tick"), h("span", {}, words));
}

export const goTeach = () => h("a.button.primary.go-teach", { href: "#/teach" }, t.goTeach);

/** What stands in for a view until the classifier can answer. */
export function notReady(name) {
  const { classes, unknown, inspects } = store.info;
  const isTooFew = classes.length < (unknown ? 1 : 2);
  const help = inspects ? t.needGood : isTooFew ? t.needClasses(classes.length) : t.needExamples;
  return emptyState(name, t.notReady, help, goTeach());
}
