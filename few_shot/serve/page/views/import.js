// Images that came with no class: each folder becomes one, once the user has seen the list.

import { posting, request } from "../api.js";
import { addExamples } from "../edits.js";
import { button } from "../parts/controls.js";
import { askClass, cleanName, dialog } from "../parts/dialogs.js";
import { h } from "../parts/dom.js";
import { complain } from "../parts/notices.js";
import { classOf } from "../store.js";
import { t } from "../words/index.js";

export async function importImages(images) {
  try {
    const groups = images.some(({ path }) => path.includes("/")) ? await byFolder(images) : await asOneClass(images);
    if (groups?.length) await addExamples(groups);
  } catch (error) {
    complain(error, () => importImages(images));
  }
}

async function asOneClass(images) {
  const target = await askClass(t.whichClass(images.length));
  return target && [[target, images]];
}

/** The server says which folders are classes, by the rules of `few-shot fit`. */
async function byFolder(images) {
  const places = await (await request("classes/of-paths", posting({ paths: images.map(({ path }) => path) }))).json();
  const folders = Map.groupBy(images, (_, place) => JSON.stringify(places[place]));
  const rows = [...folders].map(([place, members]) => {
    const { label, part } = JSON.parse(place);
    const value = cleanName(label ?? "") || t.noFolder;
    const checked = label !== null && (part ?? "train") === "train";
    const tick = h("input", { type: "checkbox", checked, "aria-label": [part, value].filter(Boolean).join("/") });
    const name = h("input", { type: "text", value, maxlength: 255, "aria-label": t.className });
    const about = h("span.count", { title: members[0].path }, part && `${part}: `, t.images(members.length));
    return { tick, name, members, element: h("li.row", {}, tick, name, about) };
  });

  function chosen() {
    const groups = Map.groupBy(rows.filter(({ tick }) => tick.checked), ({ name }) => cleanName(name.value) || name.defaultValue);
    return [...groups].map(([label, own]) => [classOf(label) ?? { label }, own.flatMap(({ members }) => members)]);
  }

  return dialog(t.importFolders, (answer) => [
    h("p", {}, t.importHelp),
    h("ul.folders", {}, rows.map(({ element }) => element)),
    h(".actions.end", {}, button(t.import, () => answer(chosen()), { look: "primary", autofocus: true })),
  ]);
}
