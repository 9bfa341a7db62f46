// Images from the file chooser, from a drop or from the clipboard, each as {file, path}.

import { h } from "../parts/dom.js";
import { notify } from "../parts/notices.js";
import { store } from "../store.js";
import { t } from "../words/index.js";

const HIDDEN = /(^|\/)(\.|__MACOSX\/|@eaDir\/|Thumbs\.db$|desktop\.ini$)/i;

const zones = new WeakMap();
let pasteTarget = () => null;

/** A folder's other files are passed over. One that was picked by itself is always tried. */
function imagesAmong(all) {
  const isImage = ({ path }) => store.info.image_suffixes.some((end) => path.toLowerCase().endsWith(end));
  const visible = all.filter(({ path }) => !path.includes("/") || !HIDDEN.test(path));
  const images = visible.filter((each) => !each.path.includes("/") || isImage(each));
  if (!images.length) notify(t.noImages, { details: [] });
  else if (images.length < visible.length) {
    const others = visible.filter((each) => each.path.includes("/") && !isImage(each));
    notify(t.passedOver(others.length), { details: others.map(({ path }) => path) });
  }
  return images.sort((a, b) => a.path.localeCompare(b.path, "en", { numeric: true }));
}

function hand(all, take) {
  const images = imagesAmong(all);
  return images.length && take(images);
}

const named = (files) => [...files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));

export function choose(take, { folder = false, multiple = true } = {}) {
  const accept = folder ? null : ["image/*", ...store.info.image_suffixes].join();
  const onchange = () => hand(named(input.files), take);
  const input = h("input", { type: "file", webkitdirectory: folder, multiple, accept, onchange });
  input.click();
}

async function walk(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ file, path: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  const found = [];
  for (;;) { // A folder is listed a hundred entries at a time.
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return found.flat();
    found.push(...(await Promise.all(entries.map(walk))));
  }
}

async function dropped({ items, files }) {
  const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.some((entry) => entry.isDirectory)) return named(files);
  return (await Promise.all(entries.map(walk))).flat();
}

export function dropZone(element, take) {
  zones.set(element, take);
  element.dataset.zone = "";
  return element;
}

/** `find()` gives the zone that takes pasted images. */
export const setPasteTarget = (find) => (pasteTarget = find);

function highlight(zone) {
  for (const each of document.querySelectorAll(".over")) if (each !== zone) each.classList.remove("over");
  zone?.classList.add("over");
}

const zoneAt = (event) => event.target.closest?.("[data-zone]");

// On the whole window, or a drop that misses would replace the page with the image.
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  event.dataTransfer.dropEffect = zoneAt(event) ? "copy" : "none";
  highlight(zoneAt(event));
});
addEventListener("dragleave", (event) => event.relatedTarget || highlight(null));
addEventListener("drop", async (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  highlight(null);
  const take = zones.get(zoneAt(event));
  if (take) await hand(await dropped(event.dataTransfer), take);
});
addEventListener("paste", async (event) => {
  const take = zones.get(pasteTarget());
  if (!take || !event.clipboardData.files.length || document.querySelector("dialog")) return;
  event.preventDefault();
  await hand(await dropped(event.clipboardData), take);
});

/** What a canvas shows now, under a name such as camera-20250131-142501.jpg. */
export async function snapshot(canvas, stem, type) {
  const file = await new Promise((resolve) => canvas.toBlob(resolve, `image/${type}`, 0.92));
  const time = new Date().toLocaleString("sv").replace(/[-:]/g, "").replace(" ", "-");
  return { file, path: `${stem}-${time}.${type === "jpeg" ? "jpg" : type}` };
}
