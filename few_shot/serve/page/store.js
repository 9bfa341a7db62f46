// What the page knows of the classifier. It follows the server, whoever edits.

import { get, pause } from "./api.js";

export const store = {
  info: null, // GET /classifier
  classes: new Map(), // by id, in the order in which the page met them, so that none moves
  epoch: "", // changes with every edit
  isOffline: false,
};

const HUES = [275, 50, 155, 235, 5, 320, 125, 195];
const FOLLOWING_PAUSE = 1500;
const MOST_PLACES_KEPT = 1000;

const listeners = [];
const places = new Map(JSON.parse(sessionStorage.getItem("places"))); // of the classes' ids; a reload keeps their keys
let byLabel = new Map();
let asked = 0;
let shown = 0;

const stateOf = ({ instance, revision, warnings, files_to_come }) => JSON.stringify([instance, revision, warnings, files_to_come]);

export const onChange = (listener) => listeners.push(listener);
export const changed = () => listeners.forEach((listener) => listener());

export async function refresh() {
  const turn = ++asked;
  const info = await get("classifier");
  if (turn < shown) return;
  shown = turn;
  if (store.info && stateOf(info) === stateOf(store.info)) return;
  const all = [...info.classes, ...info.empty_classes.map((each) => ({ ...each, isEmpty: true }))];
  for (const { id } of all) if (!places.has(id)) places.set(id, places.size);
  sessionStorage.setItem("places", JSON.stringify([...places].slice(0, MOST_PLACES_KEPT)));
  all.sort((a, b) => places.get(a.id) - places.get(b.id));
  store.classes = new Map(all.map((each) => [each.id, { ...each, label: String(each.label) }]));
  byLabel = new Map([...store.classes.values()].map((each) => [each.label, each]));
  Object.assign(store, { info, epoch: `${info.instance} ${info.revision}` });
  changed();
}

export async function follow() {
  for (;;) {
    const wasOffline = store.isOffline;
    try {
      if (!store.info || (!document.hidden && stateOf(await get("revision")) !== stateOf(store.info))) await refresh();
      store.isOffline = false;
    } catch {
      store.isOffline = true;
    }
    if (wasOffline !== store.isOffline) changed();
    await pause(FOLLOWING_PAUSE);
  }
}

export const classes = () => [...store.classes.values()];
export const classOf = (label) => byLabel.get(String(label));

/** Past the chosen hues, the golden angle keeps any number of classes apart. */
export function hueOf(label) {
  const place = places.get(classOf(label)?.id);
  return place === undefined ? 25 : (HUES[place] ?? (137.5 * place) % 360);
}

/** Something that the server gives, and that is fetched again, one request at a time, when `key` changes. */
export class Followed {
  value = null;
  key = null; // that of the value
  error = null;
  #isAsking = false;

  /** Meanwhile the old value stays, so that nothing on the page jumps. */
  want(key, fetchIt) {
    if (key === this.key || this.#isAsking) return this.value;
    this.#isAsking = true;
    const settle = async (outcome) => {
      if (outcome.error?.isPassing) await pause(FOLLOWING_PAUSE);
      else Object.assign(this, { key, error: null }, outcome);
      this.#isAsking = false;
      changed();
    };
    fetchIt().then((value) => settle({ value }), (error) => settle({ error }));
    return this.value;
  }
}
