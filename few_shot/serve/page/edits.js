// Each edit, with its progress, its notice and its undo. Classes and images go by their ids.

import { upload } from "./api.js";
import { complain, notify, withProgress } from "./parts/notices.js";
import { queue, send } from "./queue.js";
import { classes, store } from "./store.js";
import { t } from "./words/index.js";

const MOST_UNDONE_LOTS = 50; // The server remembers a hundred edits.
const FINAL = ["gone", "changed", "no_undo", "setting"]; // Trying these again would not help.

const history = []; // for each edit, its undo or null

/** Resolves to the server's answer, or to null once the user has been told why there is none. */
async function edit(url, body, words) {
  try {
    const answer = await (await send(url, body)).json();
    report(words, [answer.undo]);
    return answer;
  } catch (error) {
    complain(error, !FINAL.includes(error.code) && (() => edit(url, body, words)));
    return null;
  }
}

function report(words, keys) {
  keys = keys.filter(Boolean);
  const undo = keys.length && keys.length <= MOST_UNDONE_LOTS ? async () => {
    if (history.includes(undo)) history.splice(history.indexOf(undo), 1);
    try {
      while (keys.length) {
        await send("undo", { undo: keys.at(-1) });
        keys.pop();
      }
      notify(t.undone);
    } catch (error) {
      complain(error, !FINAL.includes(error.code) && undo);
    }
  } : null;
  history.push(undo);
  if (words) notify(words, { undo });
}

addEventListener("keydown", (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z" && !event.shiftKey;
  // During an edit, it would undo the one before.
  const isFree = !event.repeat && !queue.length && !document.querySelector("dialog, .notice.busy");
  if (!isUndo || !isFree || !history.length || (event.target.matches("input[type=text]") && event.target.value)) return;
  event.preventDefault();
  if (history.at(-1)) history.at(-1)();
  else notify(t.noUndo);
});

/** A class is {id, label}, or only {label} if it is new. */
const naming = ({ id, label }) => (id ? { class_id: id } : { label });

/** `jobs` are {images, fields}. Resolves to the rows of those that were sent. */
async function sendImages(url, title, jobs, words) {
  const total = jobs.reduce((sum, { images }) => sum + images.length, 0);
  const [rows, keys] = [[], []];
  const left = jobs.map((job) => ({ ...job }));
  let fault = null;
  await withProgress(title, total, async (progress) => {
    for (const job of left) {
      for await (const { results, undo } of upload(job.images, store.info.max_body_bytes, (form) => send(url, form), job.fields)) {
        job.images = job.images.slice(results.length);
        rows.push(...results.map(({ row }) => row));
        keys.push(undo);
        if (!progress.advance(results.length)) return;
      }
    }
  }).catch((error) => (fault = error));
  const added = rows.filter((row) => row.added).length;
  const errors = rows.filter((row) => row.error).map((row) => row.error);
  if (rows.length > errors.length) report(words(added, rows.length - added - errors.length, rows), keys);
  if (errors.length) notify(t.unreadable(errors.length), { details: errors });
  if (rows.length < total) {
    const retry = () => sendImages(url, title, left, words);
    notify(t.notSent(total - rows.length, total), { details: fault ? [fault.message] : [], retry });
  }
  return rows;
}

/** `groups` are [class, images]. With `move`, an image leaves any other class. Resolves to whether all were taken. */
export async function addExamples(groups, { move = false } = {}) {
  const jobs = [];
  for (const [target, images] of groups) {
    // A long upload needs the id, in case the class is renamed meanwhile.
    const id = target.id ?? (images.length > 1 ? await addClass(target.label) : null);
    jobs.push({ images, fields: { ...naming({ ...target, id }), move } });
  }
  const filled = classes().filter(({ examples }) => examples);
  const words = (added, repeats) => {
    const emptied = move ? filled.filter(({ id }) => store.classes.get(id)?.examples === 0) : [];
    const only = groups.length === 1 ? (store.classes.get(jobs[0].fields.class_id) ?? groups[0][0]).label : null;
    return [t.added(added, only, repeats), ...emptied.map(({ label }) => t.emptied(label))].join(" ");
  };
  const rows = await sendImages("examples", t.learning, jobs, words);
  const conflicts = move ? [] : rows.flatMap((row) => row.conflicts ?? []);
  if (conflicts.length) notify(t.conflicts(conflicts.length), { details: conflicts });
  return rows.length === jobs.flatMap(({ images }) => images).length && !rows.some((row) => row.error);
}

export const addClass = async (label) => (await edit("classes", { label, empty: true }))?.id;
export const useName = ({ id }) => edit("classes", { class_id: id });
export const removeClass = ({ id, label }, stamp) => edit("classes/remove", { class_id: id, stamp }, t.removedClass(label));
export const removeExamples = (ids) => edit("examples/remove", { ids }, t.removed(ids.length));
export const moveExamples = (ids, target) => edit("examples/relabel", { ids, ...naming(target) }, t.moved(ids.length, target.label));
export const setUnknown = (isOn) => edit("settings", { unknown: isOn || null });

export function renameClass({ id, label }, target) {
  const into = target.id ? { new_class_id: target.id } : { new_label: target.label };
  return edit("classes/rename", { class_id: id, ...into }, t.renamed(label, target.label));
}

export const addToPile = (images) => sendImages("pile", t.sorting, [{ images }], t.addedToPile);
export const removeFromPile = (ids) => edit("pile/remove", { ids }, t.removedFromPile(ids.length));

/** A `target` of null means that they belong to no class. */
export function labelPile(ids, target, atRandom = false) {
  const body = { ids, at_random: atRandom, ...(target && naming(target)) };
  return edit("pile/label", body, t.moved(ids.length, target?.label ?? t.noClass));
}
