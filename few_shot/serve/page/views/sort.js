// Sort a pile: many images grouped by their answers, to be corrected and taken away as a table.

import { upload } from "../api.js";
import { addExamples } from "../edits.js";
import { choose, dropZone } from "../inputs/files.js";
import { button, emptyState, heading, icon, tag } from "../parts/controls.js";
import { askClass } from "../parts/dialogs.js";
import { fill, h, percent, saveAs } from "../parts/dom.js";
import { notify, withProgress } from "../parts/notices.js";
import { Tiles } from "../parts/tiles.js";
import { changed, hueOf, isUnknown, refreshWarnings, store } from "../store.js";
import { t } from "../words/index.js";
import { notReady } from "./frame.js";
import { pileAsCsv } from "./table.js";

const MOST_IMAGES = 5000;
const DOUBTFUL = 0.7;
const UNKNOWN = Symbol("unknown"); // A class may have that name too.

const section = dropZone(document.getElementById("sort"), sortImages);
const tiles = new Tiles("sort", { onMove: correctSelected });
let pile = []; // of {image, row, epoch, correction, isTaught}
let running = 0;
let isDownloaded = true;

const answerOf = ({ row }) => (isUnknown(row) ? UNKNOWN : String(row.label));
const groupOf = (entry) => entry.correction ?? answerOf(entry);

export function draw() {
  const title = (...actions) => heading("sort", t.sortTitle, pile.length ? t.sortedHelp(pile.length) : t.sortHelp, actions);
  const files = (text, look) => button(text, () => choose(sortImages), { icon: "image", look, key: "sort files" });
  if (!pile.length) {
    const folder = button(t.chooseFolder, () => choose(sortImages, { folder: true }), { icon: "folder" });
    const start = emptyState("sort", t.sortEmpty, t.sortEmptyHelp, files(t.chooseImages, "primary"), folder);
    return fill(section, title(), store.info.ready ? start : notReady("sort"));
  }
  const read = pile.filter(({ row }) => !row.error);
  const lessons = store.info.read_only ? [] : read.filter((x) => typeof x.correction === "string" && !x.isTaught);
  const isStale = !running && store.info.ready && read.some(({ epoch }) => epoch !== store.epoch);
  const disabled = running > 0;
  const groups = [...Map.groupBy(read, groupOf)];
  groups.sort(([a], [b]) => (a === UNKNOWN ? -1 : b === UNKNOWN ? 1 : a.localeCompare(b, undefined, { numeric: true })));
  fill(
    section,
    title(
      button(t.clearPile, clear, { look: "quiet", disabled }),
      files(t.addMore),
      lessons.length && button(t.teachCorrections(lessons.length), () => teach(lessons), { icon: "teach", disabled }),
      button(t.downloadCsv, download, { icon: "download", look: "primary", key: "csv", disabled }),
    ),
    isStale && h(".hint", {}, t.stale, button(t.sortAgain, () => answer(pile), { icon: "again" })),
    groups.map(([label, entries]) => group(label, entries)),
    failures(pile.filter(({ row }) => row.error)),
    tiles.toolbar(
      button(t.moveTo, correctSelected, { icon: "move", key: "sort move", "aria-keyshortcuts": "M" }),
      button(t.noneOfThese, () => correct(UNKNOWN)),
    ),
  );
}

/** The least sure first. For an unknown, those are the most familiar. */
function group(label, entries) {
  const rank = ({ row, correction }) =>
    correction ? 2 : label === UNKNOWN ? -(row.familiarity ?? row.probability) : row.probability + (row.familiarity ?? 0) / 1e9;
  const items = entries.sort((a, b) => rank(a) - rank(b)).map(({ id, image, row, correction }) => ({
    id,
    name: image.path,
    picture: () => h("img", { src: row.thumbnail, alt: "", draggable: "false" }),
    badge: correction ? t.corrected : label === UNKNOWN ? `${row.closest}?` : percent(row.probability),
    look: correction ? "corrected" : row.probability < DOUBTFUL ? "doubtful" : null,
  }));
  const name = label === UNKNOWN ? t.unknown : label;
  const title = label === UNKNOWN ? h("span.tag.unknown", {}, name) : tag(label);
  const top = h("header", {}, h("h3", {}, title), h("span.count", {}, t.images(items.length)));
  return h("article.card", { "aria-label": name, "--hue": label === UNKNOWN ? null : hueOf(label) }, top, tiles.grid(name, items));
}

function failures(entries) {
  const top = h("header", {}, icon("warning"), h("h3", {}, t.unreadable(entries.length)));
  return entries.length && h("article.card.failures", {}, top, h("ul", {}, entries.map(({ row }) => h("li", {}, row.error))));
}

let made = 0;

export function sortImages(images) {
  if (!store.info.ready) return;
  if (pile.length + images.length > MOST_IMAGES) throw new Error(t.pileTooLarge(MOST_IMAGES));
  location.hash = "#/sort";
  return answer(images.map((image) => ({ id: made++, image })));
}

/** An entry joins the pile when it has its first answer. */
async function answer(entries) {
  const waiting = [...entries];
  const epoch = store.epoch;
  const lots = upload("predict?thumbnails=true", waiting.map(({ image }) => image), store.info.max_body_bytes);
  running += 1;
  try {
    await withProgress(t.sorting, waiting.length, async (progress) => {
      let drawnAt = 0;
      for await (const lot of lots) {
        for (const { row } of lot) {
          const entry = waiting.shift();
          if (!entry.row) pile.push(entry);
          Object.assign(entry, { row, epoch });
        }
        if (!progress.advance(lot.length)) break;
        if (Date.now() - drawnAt > 1000) changed(), (drawnAt = Date.now());
      }
    });
  } finally {
    running -= 1;
    changed();
  }
  await refreshWarnings();
}

async function correctSelected() {
  const label = await askClass(t.moveTitle(tiles.selected.size));
  if (label) correct(label);
}

function correct(label) {
  const entries = pile.filter(({ id }) => tiles.selected.has(id));
  const before = entries.map(({ correction, isTaught }) => ({ correction, isTaught }));
  for (const entry of entries) Object.assign(entry, { correction: label, isTaught: false });
  isDownloaded = false;
  tiles.take();
  const undo = () => (entries.forEach((entry, place) => Object.assign(entry, before[place])), changed());
  notify(t.moved(entries.length, label === UNKNOWN ? t.unknown : label), { undo });
}

async function teach(lessons) {
  const groups = [...Map.groupBy(lessons, groupOf)].map(([label, each]) => [label, each.map(({ image }) => image)]);
  if (!(await addExamples(new Map(groups), { correcting: true }))) return;
  for (const entry of lessons) entry.isTaught = true;
  await answer(pile);
}

function clear() {
  const before = pile;
  pile = [];
  tiles.take();
  notify(t.pileCleared, { undo: () => ((pile = [...before, ...pile]), changed()) });
}

function download() {
  const rows = pile.map(({ image, row, correction }) => {
    return { path: image.path, row, correction: correction === UNKNOWN ? "unknown" : correction };
  });
  saveAs(pileAsCsv(rows), "labels.csv");
  isDownloaded = true;
}

addEventListener("beforeunload", (event) => pile.length && !isDownloaded && event.preventDefault());
