// Taking the classifier away, as it is or made small.

import { get, pause, posting, request } from "../api.js";
import { dialog } from "../parts/dialogs.js";
import { h, saveAs } from "../parts/dom.js";
import { withProgress } from "../parts/notices.js";
import { store } from "../store.js";
import { t } from "../words/index.js";

const stem = () => (store.info.saved_as ?? "few-shot").replace(/\.[^.]*$/, "");

export async function download(url, name) {
  saveAs((await withProgress(t.preparing, 0, () => request(url))).content, name);
}

function option(answer, action, title, help, disabled = false) {
  return h("button.option", { type: "button", disabled, onclick: () => answer(action) }, h("strong", {}, title), help);
}

export async function offerDownloads() {
  const { ready, inspects, read_only } = store.info;
  const action = await dialog(t.download, (answer) => [
    option(answer, () => download("classifier/file", `${stem()}.classifier`), t.classifierFile, t.classifierFileHelp),
    option(answer, () => download("classifier/onnx", `${stem()}.onnx`), t.onnxGraph, t.onnxGraphHelp, !ready),
    !inspects && !read_only && option(answer, makeSmall, t.makeSmall, t.makeSmallHelp, !ready),
  ]);
  await action?.();
}

/** The server goes on with it through a reload, and keeps the result until the next edit. */
async function makeSmall() {
  let state = await (await request("small", posting({}))).json();
  await withProgress(t.makingSmall, 100, async (progress) => {
    for (let done = 0; state.status === "running"; ) {
      const isWanted = progress.advance(Math.round(100 * state.progress) - done);
      if (!isWanted) return (state = await (await request("small/stop", posting({}))).json());
      done = Math.round(100 * state.progress);
      await pause(1000);
      state = await get("small").catch((error) => (error.isPassing ? state : Promise.reject(error)));
    }
  });
  if (state.status === "none") return;
  if (state.status === "failed") throw new Error(t.refused(500, state.error));
  const { passed, agreement, checked, megabytes } = state.result;
  const files = [["file", "classifier", t.classifierFile, t.classifierFileHelp], ["onnx", "onnx", t.onnxGraph, t.onnxGraphHelp], ["web", "zip", t.webPage, t.webPageHelp]];
  const action = await dialog(t.makeSmall, (answer) => [
    h("p", {}, t.agreement(`${(100 * agreement).toFixed(1)}%`, checked, megabytes.toFixed(1))),
    passed ? files.map(([kind, end, ...words]) => option(answer, () => download(`small/${kind}`, `${stem()}-small.${end}`), ...words)) : h("p.hint", {}, t.notGoodEnough),
  ]);
  await action?.();
}
