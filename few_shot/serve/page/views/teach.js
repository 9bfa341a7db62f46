// Teach: the classes and their examples.

import { get } from "../api.js";
import * as edits from "../edits.js";
import { openCamera } from "../inputs/camera.js";
import { choose, dropZone } from "../inputs/files.js";
import { makePad } from "../inputs/pad.js";
import { button, emptyState, heading, tag } from "../parts/controls.js";
import { askClass, cleanName, dialog, form } from "../parts/dialogs.js";
import { byKey, fill, h } from "../parts/dom.js";
import { Tiles } from "../parts/tiles.js";
import { changed, classes, classOf, Followed, hueOf, store } from "../store.js";
import { t } from "../words/index.js";
import { currentTab } from "./frame.js";
import { importImages } from "./import.js";

const CLASSES_A_PAGE = 60;
const MOST_LISTED = 1000;

const section = document.getElementById("teach");
const tiles = new Tiles("teach", { onMove: moveSelected, onDelete: removeSelected });
const lists = new Map(); // each class's examples, by its id
// The form is never drawn again, or an input method would lose the word that it is composing.
const nameInput = h("input", { type: "text", maxlength: 255 });
const [top, buttons, cards] = [h("div"), h("span.contents"), h(".contents")];
const tools = h(".row.wrap", {}, form(makeClass, nameInput, buttons));
const [importer, more] = [h("span.contents"), h("span.contents")];
let active = null; // the id of the class that takes pasted images
let mostClasses = CLASSES_A_PAGE;

tools.append(importer);
fill(section, top, tools, cards, more);

export function draw() {
  if (currentTab() !== "teach") return;
  const canEdit = !store.info.read_only;
  nameInput.placeholder = nameInput.ariaLabel = t.newClassName;
  const folders = (look) =>
    button(t.importFolders, () => choose(importImages, { folder: true }), { icon: "folder", look, key: "import" });
  const all = classes();
  const shown = all.filter(({ id }, place) => place < mostClasses || id === active);
  const total = all.reduce((sum, { examples }) => sum + examples, 0);
  tools.hidden = !canEdit;
  fill(top, heading("teach", t.teachTitle, all.length ? t.summary(all.length, total) : t.teachHelp));
  fill(buttons, button(t.addClass, null, { icon: "plus", look: "primary", type: "submit", key: "add class" }));
  fill(importer, all.length && folders());
  tiles.keepOnly(new Set(shown.flatMap((each) => examplesOf(each).map(({ id }) => id))));
  fill(
    cards,
    !all.length && canEdit && start(folders()),
    shown.map((each) => card(each, canEdit)),
    tiles.toolbar(
      button(t.moveTo, moveSelected, { icon: "move", key: "teach move", "aria-keyshortcuts": "M" }),
      button(t.remove, removeSelected, { icon: "bin", key: "teach remove", "aria-keyshortcuts": "Delete" }),
    ),
  );
  const showMore = () => ((mostClasses += 4 * CLASSES_A_PAGE), changed());
  fill(more, shown.length < all.length && button(t.showRest(all.length - shown.length), showMore, { key: "more classes" }));
  if (canEdit) dropZone(section, importImages);
}

function start(folders) {
  if (!store.info.inspects) return emptyState("teach", t.teachEmpty, t.teachEmptyHelp, folders, h("a.button.plain", { href: "#/sort" }, t.startFromPile));
  const take = (images) => edits.addExamples([[{ label: "good" }, images]]);
  return dropZone(emptyState("teach", t.goodEmpty, t.needGood, button(t.chooseImages, () => choose(take), { icon: "image", look: "primary" })), take);
}

function examplesOf({ id, stamp, examples }) {
  if (!lists.has(id)) lists.set(id, new Followed());
  const wanted = Math.min(tiles.shown(id), examples);
  const page = (_, place) => get(`examples?class_id=${id}&offset=${place * MOST_LISTED}&limit=${Math.min(wanted, MOST_LISTED)}`);
  const fetchAll = async () => (await Promise.all(Array.from({ length: Math.ceil(wanted / MOST_LISTED) }, page))).flat();
  return (examples && lists.get(id).want(`${stamp} ${wanted}`, fetchAll)) || [];
}

async function makeClass() {
  const label = cleanName(nameInput.value);
  if (!label) return nameInput.focus();
  nameInput.value = "";
  active = classOf(label)?.id ?? (await edits.addClass(label));
  changed();
  if (!nameInput.value) byKey(`image ${active}`)?.focus();
}

function card(own, canEdit) {
  const { id, label } = own;
  const take = (images) => edits.addExamples([[own, images]]);
  const action = (text, name, onclick, look) => button(text, onclick, { icon: name, look, key: `${name} ${id}` });
  const examples = examplesOf(own);
  const seen = own.examples ? (lists.get(id).key?.split(" ")[0] ?? "") : own.stamp; // The bin removes only what is shown.
  const element = h(
    "article.card.class",
    { "--hue": hueOf(label), "aria-label": label, "data-id": id },
    h(
      "header",
      {},
      h("h3", {}, tag(label)),
      h("span.count", {}, t.examples(own.examples)),
      canEdit && [
        h(
          ".actions.ways",
          {},
          h("span.paste", {}, t.pasteHere),
          action(t.files, "image", () => choose(take), "quiet"),
          action(t.camera, "camera", () => photograph(label, take), "quiet"),
          !store.info.inspects && action(t.draw, "pen", () => sketch(label, take), "quiet"),
        ),
        h(
          ".actions.own",
          {},
          action(t.rename, "rename", () => rename(own), "bare"),
          action(t.removeClass, "bin", () => edits.removeClass(own, seen), "bare"),
        ),
      ],
    ),
    own.examples ? tiles.grid(id, label, examples, { selectable: canEdit, total: own.examples }) : noExamples(own, canEdit),
  );
  element.classList.toggle("active", id === active);
  return canEdit ? dropZone(element, take) : element;
}

function noExamples(own, canEdit) {
  if (!own.isEmpty) return h(".hollow", {}, t.nameOnly);
  const byName = canEdit && store.info.reads_names && !store.info.unknown;
  return h(".hollow", {}, t.dropExamples, byName && button(t.useName, () => edits.useName(own)));
}

async function rename(own) {
  const options = { except: own.id, value: own.label, listTitle: t.orMerge, prefersNew: true };
  const target = await askClass(t.renameTitle(own.label), options);
  if (target) await edits.renameClass(own, target);
}

async function moveSelected() {
  const target = await askClass(t.moveTitle(tiles.selected.size));
  if (target && tiles.selected.size) await edits.moveExamples(tiles.take(), target);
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
    picture.classList.add((await take([image])) ? "taken" : "refused");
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
  active = chosen?.dataset.id ?? null;
  for (const each of section.querySelectorAll(".class")) each.classList.toggle("active", each === chosen);
}

document.addEventListener("focusin", activate);
document.addEventListener("pointerdown", activate);
