// Teach: the classes and their examples.

import * as edits from "../edits.js";
import { openCamera } from "../inputs/camera.js";
import { choose, dropZone } from "../inputs/files.js";
import { makePad } from "../inputs/pad.js";
import { button, emptyState, heading, tag } from "../parts/controls.js";
import { askClass, cleanName, dialog, form } from "../parts/dialogs.js";
import { byKey, fill, h } from "../parts/dom.js";
import { examplePicture, Tiles } from "../parts/tiles.js";
import { hueOf, labels, store } from "../store.js";
import { t } from "../words/index.js";
import { importImages } from "./import.js";

const section = document.getElementById("teach");
const tiles = new Tiles("teach", { onMove: moveSelected, onDelete: removeSelected });
const nameInput = h("input", { type: "text", maxlength: 255 }); // It outlives a redraw, and its text too.
let active = null; // the class that takes pasted images

export function draw() {
  const canEdit = !store.info.read_only;
  const examples = Map.groupBy(store.examples.values(), ({ label }) => label);
  for (const name of tiles.selected) if (!store.examples.has(name)) tiles.selected.delete(name);
  nameInput.placeholder = nameInput.ariaLabel = t.newClassName;
  const folders = (look) =>
    button(t.importFolders, () => choose(importImages, { folder: true }), { icon: "folder", look, key: "import" });
  const all = labels();
  const add = button(t.addClass, null, { icon: "plus", look: "primary", type: "submit", key: "add class" });
  fill(
    section,
    heading("teach", t.teachTitle, all.length ? t.summary(all.length, store.examples.size) : t.teachHelp),
    canEdit && h(".row.wrap", {}, form(makeClass, nameInput, add), all.length && folders()),
    !all.length && emptyState("teach", t.teachEmpty, t.teachEmptyHelp, folders()),
    all.map((label) => card(label, examples.get(label) ?? [], canEdit)),
    tiles.toolbar(
      button(t.moveTo, moveSelected, { icon: "move", key: "teach move", "aria-keyshortcuts": "M" }),
      button(t.remove, removeSelected, { icon: "bin", "aria-keyshortcuts": "Delete" }),
    ),
  );
  if (canEdit) dropZone(section, importImages);
}

function makeClass() {
  const label = cleanName(nameInput.value);
  if (!label) return nameInput.focus();
  nameInput.value = "";
  edits.draftClass(label);
  byKey(`files ${label}`).focus();
}

function card(label, examples, canEdit) {
  const take = (images) => edits.addExamples(new Map([[label, images]]));
  const action = (text, name, onclick, look) =>
    button(text, onclick, { icon: name, look, key: `${name === "image" ? "files" : name} ${label}` });
  const items = examples.map(({ name }) => ({ id: name, name, picture: () => examplePicture(name) }));
  const element = h(
    "article.card.class",
    { "--hue": hueOf(label), "aria-label": label, "data-label": label },
    h(
      "header",
      {},
      h("h3", {}, tag(label)),
      h("span.count", {}, t.examples(examples.length)),
      canEdit && [
        h(
          ".actions.ways",
          {},
          h("span.paste", {}, t.pasteHere),
          action(t.files, "image", () => choose(take), "quiet"),
          action(t.camera, "camera", () => photograph(label, take), "quiet"),
          action(t.draw, "pen", () => sketch(label, take), "quiet"),
        ),
        h(
          ".actions.own",
          {},
          action(t.rename, "rename", () => rename(label), "bare"),
          action(t.removeClass, "bin", () => edits.removeClass(label), "bare"),
        ),
      ],
    ),
    examples.length ? tiles.grid(label, items, { selectable: canEdit }) : noExamples(label),
  );
  element.classList.toggle("active", label === active);
  return canEdit ? dropZone(element, take) : element;
}

function noExamples(label) {
  if (!store.drafts.has(label)) return h(".hollow", {}, t.nameOnly);
  const byName = store.info.reads_names && !store.info.unknown;
  return h(".hollow", {}, t.dropExamples, byName && button(t.useName, () => edits.addNamedClass(label)));
}

async function rename(label) {
  const name = await askClass(t.renameTitle(label), { except: label, value: label, listTitle: t.orMerge });
  if (name && name !== label) await edits.renameClass(label, name);
}

async function moveSelected() {
  const label = await askClass(t.moveTitle(tiles.selected.size));
  if (label && tiles.selected.size) await edits.moveExamples(tiles.take(), label);
}

function removeSelected() {
  return edits.removeExamples(tiles.take());
}

/** A dialog that stays open for several examples, and shows those that it has taken. */
async function collect(label, take, source, shoot, ...others) {
  const strip = h(".strip", { "aria-hidden": true });
  const urls = [];
  const add = async () => {
    if (source.isBlank?.()) return;
    const taking = source.capture();
    source.clear?.();
    const image = await taking;
    urls.push(URL.createObjectURL(image.file));
    const picture = h("img", { src: urls.at(-1), alt: "" });
    strip.prepend(picture);
    let isTaken = false;
    try {
      isTaken = await take([image]);
    } finally {
      if (isTaken) picture.classList.add("taken");
      else picture.remove();
    }
  };
  const isDone = await dialog(t.addTo(label), (answer) => [
    source.element,
    strip,
    h(".actions.end", {}, others, button(t.done, () => answer(true)), button(shoot, add, { icon: "plus", look: "primary", autofocus: true })),
  ]);
  if (isDone && source.isBlank) await add(); // The drawing that is still on the pad.
  urls.forEach((url) => URL.revokeObjectURL(url));
}

async function photograph(label, take) {
  const camera = await openCamera();
  await collect(label, take, camera, t.capture).finally(camera.close);
}

function sketch(label, take) {
  const pad = makePad();
  return collect(label, take, pad, t.addDrawing, button(t.clear, pad.clear, { look: "quiet" }));
}

function activate({ target }) {
  if (target.closest("dialog, #notices") || store.info?.read_only) return;
  const chosen = target.closest("#teach .class");
  active = chosen?.dataset.label ?? null;
  for (const each of section.querySelectorAll(".class")) each.classList.toggle("active", each === chosen);
}

document.addEventListener("focusin", activate);
document.addEventListener("pointerdown", activate);
