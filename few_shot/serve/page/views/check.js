// Check: how well the examples label each other, and which of them look misfiled.

import { get } from "../api.js";
import { moveExamples, removeExamples } from "../edits.js";
import { bar, button, emptyState, heading, icon, tag } from "../parts/controls.js";
import { fill, h, percent } from "../parts/dom.js";
import { enlarge, picture } from "../parts/pictures.js";
import { changed, classOf, Followed, store } from "../store.js";
import { t } from "../words/index.js";
import { currentTab, goTeach } from "./frame.js";

const CASES_A_PAGE = 48;

const section = document.getElementById("check");
const result = new Followed();
let mostCases = CASES_A_PAGE;

export function draw() {
  if (currentTab() === "check") fill(section, heading("check", t.checkTitle, t.checkHelp), content());
}

function content() {
  const { classes } = store.info;
  if (classes.length < 2 || classes.every(({ examples }) => examples < 2)) {
    return emptyState("check", t.checkEmpty, t.checkEmptyHelp, !store.info.read_only && goTeach());
  }
  const score = result.want(store.epoch, () => get("check"));
  if (result.error) {
    const again = () => (Object.assign(result, { key: null, error: null }), changed());
    return emptyState("warning", t.failed, result.error.message, button(t.tryAgain, again, { icon: "again" }));
  }
  if (!score) return h(".empty", {}, h("p", {}, t.checking), h("progress", { "aria-label": t.checking }));
  section.ariaBusy = String(result.key !== store.epoch);
  const misfiled = new Set(score.misfiled.map(({ name }) => name));
  const others = score.mistakes.filter(({ name }) => !misfiled.has(name));
  return [
    h(".scores", {}, overall(score), byClass(score)),
    cases(t.misfiled, t.misfiledHelp, score.misfiled) || h(".hint.good", {}, icon("tick"), t.noneMisfiled),
    cases(t.hard, t.hardHelp, others),
  ];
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
  const rows = weakestFirst.map(({ label, accuracy, correct, scored }) =>
    accuracy === null
      ? h("li.bar", {}, tag(label), h("span.count", {}, t.needsSecond))
      : bar(label, accuracy, `${correct}/${scored}`),
  );
  return h(".card", {}, h("header", {}, h("h3", {}, t.byClass)), h("ul.bars", {}, rows));
}

function cases(title, help, all) {
  const top = h(".heading", {}, h("div", {}, h("h3", {}, title, h("span.count", {}, String(all.length))), h("p", {}, help)));
  const showMore = () => ((mostCases += 4 * CASES_A_PAGE), changed());
  const more = all.length > mostCases && button(t.showRest(all.length - mostCases), showMore, { key: `more ${title}` });
  return all.length && [top, h(".cases", {}, all.slice(0, mostCases).map(oneCase)), more];
}

function oneCase({ id, name, label, predicted, probability, nearest }) {
  const facts = h(
    "dl",
    {},
    h("dt", {}, t.filedUnder),
    h("dd", {}, tag(label)),
    h("dt", {}, t.looksLike),
    h("dd", {}, tag(predicted), h("span.figure", {}, percent(probability))),
    h("dt", {}, t.nearestShort),
    h("dd", {}, nearest.map((each) => h(".tile", {}, picture(each)))),
  );
  const target = classOf(predicted);
  const actions = h(
    ".actions",
    {},
    target && button(t.moveToClass(predicted), () => moveExamples([id], target), { icon: "move", key: `check move ${id}` }),
    button(t.remove, () => removeExamples([id]), { icon: "bin", look: "quiet", key: `check remove ${id}` }),
  );
  const own = h("button.tile", { type: "button", "aria-label": t.enlarge, onclick: () => enlarge({ id, name }) }, picture({ id, name }));
  return h("article.card.case", { "aria-label": name }, own, facts, h("p.name", { title: name }, name), !store.info.read_only && actions);
}
