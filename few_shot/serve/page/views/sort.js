// Sort a pile: its images in groups and by their answers, to be labelled and taken away.

import { get, posting, request, upload } from "../api.js";
import { addToPile, labelPile, removeFromPile } from "../edits.js";
import { choose, dropZone } from "../inputs/files.js";
import { button, emptyState, heading, icon, tag } from "../parts/controls.js";
import { askClass, chip, confirm } from "../parts/dialogs.js";
import { fill, h, percent, saveAs } from "../parts/dom.js";
import { notify, withProgress } from "../parts/notices.js";
import { Tiles } from "../parts/tiles.js";
import { changed, classOf, Followed, hueOf, store } from "../store.js";
import { t } from "../words/index.js";
import { download } from "./downloads.js";
import { currentTab, notReady } from "./frame.js";
import { questionCard } from "./questions.js";
import { pileAsCsv } from "./table.js";

const DOUBTFUL = 0.7;
const FIRST_GROUPS = 6;
const [UNKNOWN, UNSORTED] = [Symbol("unknown"), Symbol("unsorted")]; // A class may have such a name too.

const section = dropZone(document.getElementById("sort"), sortImages);
const tiles = new Tiles("sort", { onMove: moveSelected, onDelete: removeSelected, options: () => ({ map: store.info.inspects }) });
const kept = new Followed();
const own = new Map(); // A read-only server keeps no pile, so the page holds the answers, by path.
let showsAllGroups = false;

const isNone = (row) => row.rejected || (row.by_user && row.label === null);
const groupOf = (row) => (isNone(row) ? UNKNOWN : row.label === null ? UNSORTED : String(row.label));

export function draw() {
  if (currentTab() !== "sort") return;
  const { read_only, ready, inspects, files_to_come } = store.info;
  const pile = read_only ? { images: [...own.values()], groups: [] } : kept.want(store.epoch, () => get("pile"));
  const rows = pile?.images ?? [];
  const help = !rows.length ? t.sortHelp : t.sortedHelp(rows.length, rows.filter((row) => row.by_user).length);
  const title = (...actions) => heading("sort", t.sortTitle, help, actions);
  const files = (text, look) => button(text, () => choose(sortImages), { icon: "image", look, key: "sort files" });
  const coming = files_to_come > 0 && h(".hint", {}, t.filesToCome(files_to_come));
  if (kept.error) return fill(section, title(), emptyState("warning", t.failed, kept.error.message, button(t.tryAgain, () => ((kept.key = null), changed()))));
  if (!pile) return fill(section, title(), h(".empty", {}, h("progress", { "aria-label": t.sorting })));
  if (!rows.length) {
    const folder = button(t.chooseFolder, () => choose(sortImages, { folder: true }), { icon: "folder" });
    const start = emptyState("sort", t.sortEmpty, read_only ? t.sortReadOnly : t.sortEmptyHelp, files(t.chooseImages, "primary"), folder);
    return fill(section, title(), coming, ready || !read_only ? start : notReady("sort"));
  }
  const byId = new Map(rows.map((row) => [row.id, row]));
  const order = (key) => (key === UNKNOWN ? 0 : key === UNSORTED || key === String(store.info.good) ? 2 : 1);
  const cards = [...Map.groupBy(rows, groupOf)].sort(([a], [b]) => order(a) - order(b) || String(a).localeCompare(String(b), undefined, { numeric: true }));
  tiles.keepOnly(byId);
  fill(
    section,
    title(
      button(t.clearPile, () => clear(rows), { look: "quiet", key: "clear" }),
      files(t.addMore),
      !read_only && button(t.downloadFolders, () => download("pile/folders", "labelled.zip"), { icon: "folder", key: "zip" }),
      button(t.downloadCsv, () => saveAs(pileAsCsv(rows, inspects), "labels.csv"), { icon: "download", look: "primary", key: "csv" }),
    ),
    coming,
    !read_only && (inspects ? !ready && h(".hint", {}, t.needGood) : questionCard(byId, pile.estimate)),
    groups(pile.groups, byId),
    pile.groups.length && h(".heading", {}, h("h3", {}, t.byAnswer)),
    cards.map(([key, members]) => card(key, members, cards.length > 12 ? 11 : 23)),
    tiles.toolbar(
      button(t.moveTo, moveSelected, { icon: "move", key: "sort move", "aria-keyshortcuts": "M" }),
      !inspects && button(t.noClass, () => labelPile(tiles.take(), null), { key: "sort none" }),
      button(t.remove, removeSelected, { icon: "bin", look: "bare", key: "sort remove" }),
    ),
  );
}

/** Naming a group labels the images that it shows, or those of them that are selected. */
function groups(all, byId) {
  const one = ({ images, ids }) => {
    const chosen = ids.filter((id) => tiles.selected.has(id));
    const meant = chosen.length ? chosen : ids;
    const name = (target) => target && (tiles.take(), labelPile(meant, target));
    const guesses = [...Map.groupBy(ids.map((id) => byId.get(id)), groupOf)];
    const guess = classOf(guesses.find(([key, members]) => typeof key === "string" && 2 * members.length > ids.length)?.[0]);
    const ask = async () => name(await askClass(t.whichClass(meant.length)));
    const actions = [guess && chip(guess.label, () => name(guess), `guess ${ids[0]}`), button(t.nameThese(meant.length), ask, { icon: "rename", key: `name ${ids[0]}` })];
    const top = h("header", {}, h("span.count", {}, t.images(images)), h(".actions", {}, actions));
    return h("article.card.group", { "aria-label": t.group }, top, tiles.grid(ids[0], t.group, ids.map((id) => ({ id, name: byId.get(id).name }))));
  };
  const shown = showsAllGroups ? all : all.slice(0, FIRST_GROUPS);
  const more = shown.length < all.length && button(t.showRest(all.length - shown.length), () => ((showsAllGroups = true), changed()), { key: "more groups" });
  return all.length && [h(".heading", {}, h("div", {}, h("h3", {}, t.groups), h("p", {}, t.groupsHelp))), h(".groups", {}, shown.map(one)), more];
}

/** The least sure first, or the worst. The user's own come last. */
function card(key, rows, first) {
  const { read_only, inspects, good } = store.info;
  const rank = (row) => (row.by_user ? 2 : inspects ? -row.anomaly : row.probability) || 0;
  const badge = (row) => (row.by_user ? t.yours : row.rejected ? `${row.closest}?` : inspects ? row.anomaly?.toFixed(2) : row.probability && percent(row.probability));
  const id = typeof key === "string" ? `class ${classOf(key)?.id ?? key}` : key.description;
  const isFlagged = (row) => inspects && !read_only && !row.by_user && typeof key === "string" && key !== String(good);
  const items = rows.sort((a, b) => rank(a) - rank(b)).slice(0, tiles.shown(id, first)).map((row) => ({
    ...row,
    badge: badge(row),
    look: row.by_user ? "corrected" : row.probability < DOUBTFUL ? "doubtful" : null,
    action: isFlagged(row) && (() => button(t.thisIsGood, () => labelPile([row.id], classOf(good)), { icon: "tick", key: `good ${row.id}` })),
  }));
  const name = key === UNKNOWN ? t.unknown : key === UNSORTED ? t.unsorted : inspects && key === "defect" ? t.defect : key;
  const top = h("header", {}, h("h3", {}, typeof key === "string" ? tag(name) : h("span.tag.unknown", {}, name)), h("span.count", {}, t.images(rows.length)));
  const grid = tiles.grid(id, name, items, { selectable: !read_only, total: rows.length, first });
  return h(inspects ? "article.card.parts" : "article.card", { "aria-label": name, "--hue": hueOf(name) }, top, grid);
}

export function sortImages(images) {
  location.hash = "#/sort";
  return store.info.read_only ? answerHere(images) : addToPile(images);
}

async function answerHere(images) {
  const errors = [];
  let done = 0;
  const lots = upload(images, store.info.max_body_bytes, (form) => request("predict?thumbnails=true", posting(form)));
  await withProgress(t.sorting, images.length, async (progress) => {
    for await (const { results } of lots) {
      for (const { image, row } of results) {
        const id = `${image.path} ${image.file.size}`;
        if (row.error) errors.push(row.error);
        else own.set(id, { ...row, id, name: image.path });
      }
      done += results.length;
      changed();
      if (!progress.advance(results.length)) break;
    }
  }).catch((error) => notify(t.notSent(images.length - done, images.length), { details: [error.message], retry: () => answerHere(images.slice(done)) }));
  if (errors.length) notify(t.unreadable(errors.length), { details: errors });
}

async function moveSelected() {
  const target = await askClass(t.moveTitle(tiles.selected.size));
  if (target && tiles.selected.size) await labelPile(tiles.take(), target);
}

function removeSelected() {
  return removeFromPile(tiles.take());
}

async function clear(rows) {
  if (store.info.read_only) return own.clear(), changed();
  if (await confirm(t.clearTitle, t.clearHelp, t.clearPile)) await removeFromPile(rows.map(({ id }) => id));
}
