// Check: how well the examples label each other, and which of them look misfiled.

import { get } from "../api.js";
import { moveExamples, removeExamples } from "../edits.js";
import { bar, button, emptyState, heading, icon, tag } from "../parts/controls.js";
import { fill, h, percent } from "../parts/dom.js";
import { examplePicture } from "../parts/tiles.js";
import { changed, store } from "../store.js";
import { t } from "../words/index.js";
import { currentTab, goTeach } from "./frame.js";

const MOST_CASES = 48;

const section = document.getElementById("check");
let result = null; // {epoch, score} or {epoch, error}
let isAsking = false;

export function draw() {
  if (currentTab() === "check") fill(section, heading("check", t.checkTitle, t.checkHelp), content());
}

function content() {
  const { classes } = store.info;
  if (classes.length < 2 || classes.every(({ examples }) => examples < 2)) {
    return emptyState("check", t.checkEmpty, t.checkEmptyHelp, !store.info.read_only && goTeach());
  }
  if (result?.epoch !== store.epoch) {
    if (!isAsking) ask();
    return h(".empty", {}, h("p", {}, t.checking), h("progress", { "aria-label": t.checking }));
  }
  if (result.error) {
    const again = () => ((result = null), changed());
    return emptyState("warning", t.failed, result.error, button(t.tryAgain, again, { icon: "again" }));
  }
  const { score } = result;
  const misfiled = new Set(score.misfiled.map(({ name }) => name));
  const others = score.mistakes.filter(({ name }) => !misfiled.has(name));
  return [
    h(".scores", {}, overall(score), byClass(score)),
    cases(t.misfiled, t.misfiledHelp, score.misfiled) || h(".hint.good", {}, icon("tick"), t.noneMisfiled),
    cases(t.hard, t.hardHelp, others),
  ];
}

async function ask() {
  const { epoch } = store;
  isAsking = true;
  result = await get("check").then((score) => ({ epoch, score }), (error) => ({ epoch, error: error.message }));
  isAsking = false;
  changed();
}

function overall({ accuracy, correct, scored, interval95, protocol }) {
  const [low, high] = interval95.map((share) => `${(100 * share).toFixed(1)}%`);
  return h(
    ".card.overall",
    {},
    h(".ring", { "--share": accuracy }, h("strong", {}, percent(accuracy))),
    h("h3", {}, t.rightOf(correct, scored)),
    h("p", {}, t.interval(low, high)),
    h("p", {}, protocol === "leave-one-out" ? t.leaveOneOut : t.inFolds),
  );
}

function byClass({ classes }) {
  const weakestFirst = classes.toSorted((a, b) => (a.accuracy ?? 2) - (b.accuracy ?? 2));
  const rows = weakestFirst.map(({ label, accuracy, correct, examples }) =>
    accuracy === null
      ? h("li.bar", {}, tag(label), h("span.count", {}, t.needsSecond))
      : bar(label, accuracy, `${correct}/${examples}`),
  );
  return h(".card", {}, h("header", {}, h("h3", {}, t.byClass)), h("ul.bars", {}, rows));
}

function cases(title, help, all) {
  const top = h(".heading", {}, h("div", {}, h("h3", {}, title, h("span.count", {}, String(all.length))), h("p", {}, help)));
  return all.length && [top, h(".cases", {}, all.slice(0, MOST_CASES).map(oneCase))];
}

function oneCase({ name, label, predicted, probability, nearest }) {
  const facts = h(
    "dl",
    {},
    h("dt", {}, t.filedUnder),
    h("dd", {}, tag(label)),
    h("dt", {}, t.looksLike),
    h("dd", {}, tag(predicted), h("span.figure", {}, percent(probability))),
    h("dt", {}, t.nearestShort),
    h("dd", {}, nearest.map((each) => h(".tile", {}, examplePicture(each.name)))),
  );
  const actions = h(
    ".actions",
    {},
    button(t.moveToClass(predicted), () => moveExamples([name], String(predicted)), { icon: "move" }),
    button(t.remove, () => removeExamples([name]), { icon: "bin", look: "quiet" }),
  );
  const picture = h(".tile", {}, examplePicture(name));
  return h("article.card.case", { "aria-label": name }, picture, facts, h("p.name", { title: name }, name), !store.info.read_only && actions);
}
