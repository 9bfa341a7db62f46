// "Which is this?", for the images that are most worth labelling, and how much is right so far.

import { get, pause } from "../api.js";
import { labelPile } from "../edits.js";
import { button, icon } from "../parts/controls.js";
import { askClass, chip } from "../parts/dialogs.js";
import { h } from "../parts/dom.js";
import { enlarge, picture, preload } from "../parts/pictures.js";
import { queue } from "../queue.js";
import { changed, classes, store } from "../store.js";
import { t } from "../words/index.js";
import { currentTab } from "./frame.js";

const LEAST_ASKED = 10; // for an estimate
const REFILL_AT = 3;
const RETRY_PAUSE = 2000;
const MOST_CHIPS = 9;

let waiting = []; // The one on the screen stays, whatever the server thinks by now.
const passed = new Set(); // ids that were skipped, or whose answers are on their way
const answered = new Map(); // the questions, by their ids
let askedAt = null;
let isAsking = false;
let keys = {};

export function questionCard(rows, estimate) {
  const isOpen = ({ id }) => rows.has(id) && !rows.get(id).by_user && !passed.has(id);
  for (const id of passed) if (rows.get(id)?.by_user) passed.delete(id);
  // An answer that is undone is asked for again at once, since the next key is meant for it.
  for (const [id, question] of answered) if (isOpen(question) && answered.delete(id)) waiting = [question, ...waiting.filter((each) => each.id !== id)];
  waiting = waiting.filter(isOpen);
  if (waiting.length <= REFILL_AT) refill();
  keys = {};
  const [question, next] = waiting;
  if (next) preload(next.id, { large: true });
  const inside = question ? ask(question, rows.get(question.id)) : h("p.waiting", {}, isAsking || queue.length ? t.looking : t.noQuestions);
  return h("article.card.question", { "aria-label": t.whichIsThis }, inside, summary(estimate));
}

async function refill() {
  const wanted = `${store.epoch} ${passed.size} ${waiting.length}`;
  if (isAsking || askedAt === wanted) return;
  isAsking = true;
  const known = [...passed, ...waiting.map(({ id }) => id)].slice(-100);
  const fresh = await get(`pile/questions?${known.map((id) => `skip=${id}`).join("&")}`).catch(() => pause(RETRY_PAUSE));
  waiting.push(...(fresh ?? []));
  [askedAt, isAsking] = [fresh && wanted, false];
  changed();
}

/** It shows no guess, which would sway the answer and so the estimate. */
function ask({ id, at_random }, row) {
  const skip = () => (passed.add(id), changed());
  const answer = async (target) => {
    answered.set(id, { id, at_random });
    skip();
    await labelPile([id], target, at_random);
  };
  const other = async () => {
    const target = await askClass(t.whichClass(1), { prefersNew: store.classes.size <= MOST_CHIPS });
    if (target) await answer(target);
  };
  const chips = classes().slice(0, MOST_CHIPS).map((each, place) => chip(each.label, (keys[place + 1] = () => answer(each)), `answer ${each.id}`, String(place + 1)));
  const action = (key, text, run) => h("button.chip", { type: "button", onclick: (keys[key] = run), "data-key": `answer ${key}`, "aria-keyshortcuts": key }, h("kbd", { "aria-hidden": true }, key.toUpperCase()), text);
  const others = [action("n", store.classes.size > MOST_CHIPS ? t.otherClass : t.newClassShort, other), action("0", t.noClass, () => answer(null)), action("s", t.skip, skip)];
  const stage = h("button.stage", { type: "button", onclick: () => enlarge(row), "aria-label": t.enlarge, "data-id": id }, picture(row, { large: true }));
  return [stage, h(".asking", {}, h("h3", {}, t.whichIsThis), h("p", {}, t.questionHelp), chips.length && h(".chips", {}, chips), h(".chips", {}, others))];
}

function summary({ asked, right, interval95 }) {
  const [low, high] = interval95.map((share) => `${Math.round(100 * share)}%`);
  const words = asked < LEAST_ASKED ? t.noEstimate(LEAST_ASKED - asked) : [h("strong", {}, t.estimate(low, high)), " ", t.estimateHelp(right, asked)];
  return h("p.estimate", {}, icon("check"), h("span", {}, words));
}

addEventListener("keydown", (event) => {
  const isFree = !event.repeat && !event.ctrlKey && !event.metaKey && !event.altKey && !document.querySelector("dialog");
  const card = document.querySelector(".question");
  // A key must not label an image that has scrolled out of sight.
  if (!isFree || !keys[event.key] || currentTab() !== "sort" || !(card?.getBoundingClientRect().bottom > 150)) return;
  event.preventDefault();
  keys[event.key]();
});
