// Each edit of the classifier, with its progress, its notice and its undo.

import { post, upload } from "./api.js";
import { notify, withProgress } from "./parts/notices.js";
import { changed, examplesOf, refresh, store } from "./store.js";
import { t } from "./words/index.js";

async function edit(url, body) {
  try {
    return await withProgress(t.learning, 0, () => post(url, body));
  } finally {
    await refresh();
  }
}

/**
 * `groups` maps labels to images. With `correcting`, an image leaves any other class that has it.
 * Returns whether all were taken.
 */
export async function addExamples(groups, { correcting = false } = {}) {
  const total = [...groups.values()].flat().length;
  const rows = [];
  if (!total) return false;
  await withProgress(t.learning, total, async (progress) => {
    for (const [label, images] of groups) {
      for await (const lot of upload("examples", images, store.info.max_body_bytes, { label })) {
        rows.push(...lot.map(({ row }) => row));
        await refresh();
        if (!progress.advance(lot.length)) return;
      }
    }
  });
  const added = rows.filter((row) => row.added).map((row) => row.name);
  const errors = rows.filter((row) => row.error).map((row) => row.error);
  const conflicts = rows.flatMap((row) => row.conflicts ?? []);
  const moved = correcting && conflicts.length && (await edit("examples/remove", { names: conflicts }));
  const undo = async () => {
    if (added.length) await removeExamples(added, { isUndoByKey: false });
    if (moved) await edit("undo", { undo: moved.undo });
  };
  const repeats = rows.length - added.length - errors.length;
  const only = groups.size === 1 ? [...groups.keys()][0] : null;
  if (added.length || repeats) {
    notify(t.added(added.length, only, repeats), { undo: (added.length || moved) && undo });
  }
  if (conflicts.length && !moved) notify(t.conflicts(conflicts.length), { details: conflicts });
  if (errors.length) notify(t.unreadable(errors.length), { details: errors });
  return rows.length === total && !errors.length;
}

export async function removeExamples(names, options = {}) {
  const { undo } = await edit("examples/remove", { names });
  notify(t.removed(names.length), { undo: () => edit("undo", { undo }), ...options });
}

export async function moveExamples(names, label) {
  const undo = undoOfMove(names);
  await edit("examples/relabel", { names, label });
  notify(t.moved(names.length, label), { undo });
}

function undoOfMove(names) {
  const homes = Map.groupBy(names, (name) => store.examples.get(name).label);
  return async () => {
    for (const [label, names] of homes) await edit("examples/relabel", { names, label });
  };
}

export async function removeClass(label) {
  if (store.drafts.delete(label)) return changed();
  const { undo } = await edit("classes/remove", { label });
  notify(t.removedClass(label), { undo: () => edit("undo", { undo }) });
}

export async function renameClass(label, newLabel) {
  if (store.drafts.delete(label)) return draftClass(newLabel);
  const names = examplesOf(label).map(({ name }) => name);
  const undo = names.length && undoOfMove(names);
  await edit("classes/rename", { label, new_label: newLabel });
  notify(t.renamed(label, newLabel), { undo });
}

export function draftClass(label) {
  if (!store.info.classes.some((each) => String(each.label) === label)) store.drafts.add(label);
  changed();
}

export const addNamedClass = (label) => edit("classes", { label });
export const setUnknown = (unknown) => edit("settings", { unknown });
