// Try: one image, its answer, the reasons for it, and a way to correct it.

import { posting, request, upload } from "../api.js";
import { addExamples, setUnknown } from "../edits.js";
import { openCamera } from "../inputs/camera.js";
import { choose, dropZone } from "../inputs/files.js";
import { makePad } from "../inputs/pad.js";
import { bar, button, emptyState, heading, icon, tag } from "../parts/controls.js";
import { askClass, chip } from "../parts/dialogs.js";
import { fill, h, keepingFocus, percent } from "../parts/dom.js";
import { picture } from "../parts/pictures.js";
import { classes, classOf, hueOf, store } from "../store.js";
import { t } from "../words/index.js";
import { isShown, notReady } from "./frame.js";
import { sortImages } from "./sort.js";

const TOP = 3;
const MOST_CHIPS = 8;
const FRAME_PAUSE = 250;

const section = dropZone(document.getElementById("try"), take);
const stage = h(".stage");
const verdict = h(".verdict");
const mending = h(".mending");
let camera = null;
let pad = null;
let latest = null; // the image that was last asked about
let answered = null; // {image, row}, as shown
let askedAt = ""; // the store's epoch then

export function draw() {
  const { ready, read_only, unknown, inspects } = store.info;
  if (camera && !(ready && isShown("try"))) stopCamera();
  const onchange = ({ target }) => setUnknown(target.checked).finally(() => (target.checked = Boolean(store.info.unknown)));
  const box = { type: "checkbox", role: "switch", checked: Boolean(unknown), disabled: read_only, onchange };
  const toggle = h("label.switch", { title: t.unknownHelp }, h("input", { ...box, "data-key": "unknown" }), t.sayUnknown);
  const way = (text, name, onclick, isOn) =>
    button(text, onclick, { icon: name, key: `try ${name}`, "aria-pressed": isOn });
  const ways = h(
    ".actions.even",
    {},
    way(t.file, "image", () => choose(take, { multiple: false })),
    way(t.camera, "camera", toggleCamera, Boolean(camera)),
    !inspects && way(pad ? t.clear : t.draw, "pen", startPad, Boolean(pad)),
  );
  fill(
    section,
    heading("try", t.tryTitle, t.tryHelp, store.classes.size && !inspects && toggle),
    ready ? h(".card.trial", {}, h(".query", {}, stage, ways), h(".result", {}, verdict, mending)) : notReady("try"),
  );
  camera?.element.play().catch(() => {}); // Moving a video pauses it.
  if (!camera && !pad && !latest) fill(stage, h(".prompt", {}, icon("image"), t.dropOne));
  drawVerdict();
  drawMending();
  if (ready && latest && !camera && askedAt !== store.epoch) ask(latest);
}

function take(images) {
  if (!store.info.ready) return;
  if (images.length > 1) return sortImages(images);
  reset();
  const url = URL.createObjectURL(images[0].file);
  // The server's thumbnail stands in for a format that the browser cannot show.
  const onerror = async () => {
    await asking;
    own.replaceWith(answered?.row.thumbnail ? h("img", { src: answered.row.thumbnail, alt: "" }) : icon("warning"));
  };
  const own = h("img", { src: url, alt: images[0].path, draggable: "false", onerror });
  for (const event of ["load", "error"]) own.addEventListener(event, () => URL.revokeObjectURL(url));
  fill(stage, own);
  const asking = ask(images[0]);
  keepingFocus(draw);
  return asking;
}

async function ask(image) {
  latest = image;
  const epoch = (askedAt = store.epoch);
  verdict.ariaBusy = String(!camera);
  const url = store.info.inspects ? "predict?maps=true" : `predict?top=${TOP}&explain=true&thumbnails=${!camera && !pad}`;
  const isCurrent = () => image === latest && epoch === askedAt;
  let result = null;
  try {
    for await (const { results } of upload([image], store.info.max_body_bytes, (form) => request(url, posting(form)))) [result] = results;
  } catch (error) {
    result = { image, row: { error: error.message }, isRefused: true };
  }
  if (isCurrent()) show(result);
}

function show(result) {
  const before = offered();
  answered = result;
  verdict.ariaBusy = "false";
  drawVerdict();
  if (result.row.map && !camera) fill(stage, h("img", { src: result.row.map, alt: t.heatMap }));
  // With the camera, a chip must not change under the pointer.
  const isAimedAt = mending.querySelector(".chip:hover");
  if (!camera || (`${before}` !== `${offered()}` && !isAimedAt)) keepingFocus(drawMending);
}

function reset() {
  camera?.close();
  camera = pad = latest = answered = null;
  verdict.ariaBusy = "false";
}

/** Its last frame stays, with its answer. */
function stopCamera() {
  const image = answered?.image;
  reset();
  if (image && store.info.ready) queueMicrotask(() => take([image]));
}

async function toggleCamera() {
  if (camera) return stopCamera(), keepingFocus(draw);
  const opened = await openCamera();
  reset();
  camera = opened;
  fill(stage, opened.element);
  keepingFocus(draw);
  try {
    while (camera === opened) {
      const frame = !document.hidden && (await opened.capture());
      if (frame && camera === opened) await ask(frame);
      await new Promise((resolve) => setTimeout(resolve, FRAME_PAUSE));
    }
  } finally {
    if (camera === opened) toggleCamera();
  }
}

function startPad() {
  reset();
  const fresh = makePad(async () => ask(await fresh.capture()));
  pad = fresh;
  fill(stage, fresh.element);
  keepingFocus(draw);
}

function drawVerdict() {
  verdict.ariaLive = camera ? "off" : "polite";
  const row = answered?.row;
  if (!row) return fill(verdict, h("p.waiting", {}, latest ? t.looking : pad ? t.drawHere : t.answerHere));
  const again = answered.isRefused && button(t.tryAgain, () => ask(answered.image), { icon: "again" });
  if (row.error) return fill(verdict, emptyState("warning", again ? t.failed : t.unreadable(1), row.error, again));
  const { threshold, inspects, good } = store.info;
  if (inspects) {
    const name = row.label === "defect" ? t.defect : String(row.label);
    const finding = h(".answer", { "--hue": row.label === good ? 155 : 25 }, h("strong", {}, h("bdi", {}, name)));
    const scale = h("p", {}, t.anomaly(row.anomaly.toFixed(3), threshold?.toFixed(3)));
    return fill(verdict, finding, scale, camera && h("img.map", { src: row.map, alt: t.heatMap }));
  }
  const familiar = t.familiarity(row.familiarity.toFixed(2), threshold?.toFixed(2));
  const answer = row.rejected
    ? h(".answer.unknown", {}, h("strong", {}, t.unknown), h("span", {}, t.closest(row.closest)))
    : h(".answer", { "--hue": hueOf(row.label) }, h("strong", {}, h("bdi", {}, String(row.label))), row.top.length > 1 && h("span.figure", {}, percent(row.probability)));
  const near = (row.nearest ?? []).map((each) =>
    h("li", {}, h(".tile", {}, picture(each), h("span.badge", {}, each.similarity.toFixed(2))), tag(each.label)),
  );
  const bars = row.top.map(({ label, probability }) => bar(label, probability, percent(probability)));
  fill(
    verdict,
    answer,
    bars.length > 1 && h(row.rejected ? "ul.bars.faint" : "ul.bars", {}, bars),
    near.length && [h("h4", {}, t.nearest, h("span", {}, familiar)), h("ul.nearest", {}, near)],
  );
}

/** The labels of the chips. */
function offered() {
  if (!answered || answered.row.error || store.info.read_only) return null;
  const isFew = store.classes.size <= MOST_CHIPS || store.info.inspects;
  return (isFew ? classes() : answered.row.top).map(({ label }) => String(label));
}

function drawMending() {
  if (!offered()) return fill(mending);
  const teach = (target, { image } = answered) => addExamples([[target, [image]]], { move: true });
  const other = async () => {
    const shown = answered;
    const target = await askClass(t.whichClass(1));
    if (target) await teach(target, shown);
  };
  const good = store.info.inspects && classOf(store.info.good);
  const targets = offered().map(classOf).filter((each) => each && each !== good);
  const chips = targets.map((each) => chip(each.label, () => teach(each), `mend ${each.id}`));
  const more = h("button.chip", { type: "button", onclick: other, "data-key": "mend" }, icon("plus"), good ? t.otherKind : t.otherClass);
  const isGood = good && button(t.thisIsGood, () => teach(good), { icon: "tick", key: "mend good" });
  fill(mending, h("h4", {}, t.wrong), isGood, h(".chips", {}, chips, more));
}
