// What surrounds the views: tabs, downloads, the language, and whether edits are kept.

import { request } from "../api.js";
import { setPasteTarget } from "../inputs/files.js";
import { button, emptyState, icon } from "../parts/controls.js";
import { dialog } from "../parts/dialogs.js";
import { fill, h, saveAs } from "../parts/dom.js";
import { withProgress } from "../parts/notices.js";
import { changed, store } from "../store.js";
import { otherLanguage, switchLanguage, t } from "../words/index.js";

const TABS = ["teach", "try", "sort", "check"];

const dismissed = new Set();

export function currentTab() {
  const asked = location.hash.slice(2);
  return TABS.includes(asked) ? asked : store.info?.read_only ? "try" : "teach";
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
  const tabs = TABS.map((id) => {
    const attributes = { href: `#/${id}`, "aria-current": id === currentTab() ? "page" : null };
    return h("a", { ...attributes, "data-key": `tab ${id}` }, icon(id), t.tabs[id]);
  });
  const translate = () => (switchLanguage(), changed());
  fill(
    document.getElementById("top"),
    h("h1", {}, h("img", { src: "page/logo.svg", alt: "" }), "few-shot"),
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
  fill(document.getElementById("banner"), isAtRisk && h("p", {}, icon("warning"), t.notSaved), warnings());
}

function warnings() {
  return store.warnings.filter((text) => !dismissed.has(text)).map((text) => {
    const close = button(t.close, () => (dismissed.add(text), changed()), { icon: "close", look: "bare" });
    return h("p", {}, icon("warning"), h("span", {}, h("strong", {}, t.unsuited), " ", text), close);
  });
}

function status({ read_only, saved_as }) {
  if (read_only) return h("span.status", {}, t.readOnly);
  return saved_as && h("span.status.saved", { title: t.savedTo(saved_as) }, icon("tick"), h("span", {}, t.savedTo(saved_as)));
}

async function offerDownloads() {
  const option = (answer, kind, title, help, disabled) =>
    h("button.option", { type: "button", disabled, onclick: () => answer(kind) }, h("strong", {}, title), help);
  const kind = await dialog(t.download, (answer) => [
    option(answer, "file", t.classifierFile, t.classifierFileHelp, false),
    option(answer, "onnx", t.onnxGraph, t.onnxGraphHelp, !store.info.ready),
  ]);
  if (!kind) return;
  const stem = (store.info.saved_as ?? "few-shot").replace(/\.[^.]*$/, "");
  const blob = await withProgress(t.preparing, 0, async () => (await request(`classifier/${kind}`)).blob());
  saveAs(blob, `${stem}.${kind === "file" ? "classifier" : "onnx"}`);
}

export const goTeach = () => h("a.button.primary.go-teach", { href: "#/teach" }, t.goTeach);

/** What stands in for a view until the classifier can answer. */
export function notReady(name) {
  const { classes, unknown, reason } = store.info;
  const isTooFew = classes.length < (unknown ? 1 : 2);
  const help = isTooFew ? t.needClasses(classes.length) : t.needExamples;
  const state = emptyState(name, t.notReady, help, goTeach());
  if (!isTooFew) state.title = reason;
  return state;
}
