// What the page knows of the classifier.

import { get } from "./api.js";

export const store = {
  info: null, // GET /classifier
  examples: new Map(), // by name
  drafts: new Set(), // classes that were made here and have no example yet
  warnings: [], // of images that did not suit the model
  epoch: 0, // counts the changes seen; the server's revision starts anew when it does
};

const HUES = [275, 50, 155, 235, 5, 320, 125, 195];

const listeners = [];
const hues = new Map();
let asked = 0;
let shown = 0;
let seen = "";

export const onChange = (listener) => listeners.push(listener);
export const changed = () => listeners.forEach((listener) => listener());

export async function refresh() {
  const turn = ++asked;
  const [{ warnings, ...info }, examples] = await Promise.all([get("classifier"), get("examples")]);
  const state = JSON.stringify([info, examples]);
  if (turn < shown) return;
  shown = turn;
  if (state === seen) return showWarnings(warnings);
  seen = state;
  Object.assign(store, { info, warnings });
  store.examples = new Map(examples.map((each) => [each.name, { ...each, label: String(each.label) }]));
  store.epoch += 1;
  for (const { label } of info.classes) store.drafts.delete(String(label));
  changed();
}

export const refreshWarnings = async () => showWarnings((await get("classifier")).warnings);

function showWarnings(warnings) {
  if (warnings.join() === store.warnings.join()) return;
  store.warnings = warnings;
  changed();
}

/** All classes, in the order in which the page met them, so that none moves while it is taught. */
export function labels() {
  const present = new Set([...store.info.classes.map(({ label }) => String(label)), ...store.drafts]);
  present.forEach(hueOf);
  return [...hues.keys()].filter((label) => present.has(label));
}

export const examplesOf = (label) => [...store.examples.values()].filter((each) => each.label === label);

/** Past the chosen hues, the golden angle keeps any number of classes apart. */
export function hueOf(label) {
  if (!hues.has(String(label))) hues.set(String(label), HUES[hues.size] ?? (137.5 * hues.size) % 360);
  return hues.get(String(label));
}

export const isUnknown = (row) => "closest" in row;
