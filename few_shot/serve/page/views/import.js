// Images that came with no class: each folder becomes one, once the user has seen the list.

import { addExamples } from "../edits.js";
import { button } from "../parts/controls.js";
import { askClass, cleanName, dialog } from "../parts/dialogs.js";
import { h } from "../parts/dom.js";
import { t } from "../words/index.js";

const folderOf = ({ path }) => path.split("/").slice(0, -1).join("/");

export async function importImages(images) {
  const groups = images.some(folderOf) ? await byFolder(images) : await asOneClass(images);
  if (groups) await addExamples(groups);
}

async function asOneClass(images) {
  const label = await askClass(t.whichClass(images.length));
  return label && new Map([[label, images]]);
}

function byFolder(images) {
  const folders = Map.groupBy(images, folderOf);
  const rows = [...folders].map(([folder, members]) => {
    // Images beside the class folders are seldom a class of their own.
    const isStray = !folder || [...folders.keys()].some((other) => other.startsWith(`${folder}/`));
    const tick = h("input", { type: "checkbox", checked: !isStray, "aria-label": folder || t.noFolder });
    const value = cleanName(folder.split("/").at(-1)) || t.noFolder;
    const name = h("input", { type: "text", value, maxlength: 255, "aria-label": t.className });
    const about = h("span.count", { title: folder }, t.images(members.length));
    return { tick, name, members, element: h("li.row", {}, tick, name, about) };
  });

  function chosen() {
    const groups = new Map();
    for (const { tick, name, members } of rows) {
      const label = cleanName(name.value) || name.defaultValue;
      if (tick.checked) groups.set(label, [...(groups.get(label) ?? []), ...members]);
    }
    return groups;
  }

  return dialog(t.importFolders, (answer) => [
    h("p", {}, t.importHelp),
    h("ul.folders", {}, rows.map(({ element }) => element)),
    h(".actions.end", {}, button(t.import, () => answer(chosen()), { look: "primary", autofocus: true })),
  ]);
}
