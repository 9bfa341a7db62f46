// A square to draw on, as {element, capture(), clear(), isBlank()}.

import { h } from "../parts/dom.js";
import { store } from "../store.js";
import { t } from "../words/index.js";
import { snapshot } from "./files.js";

const SIDE = 420;
const PEN = 10; // About as wide, for the size of the page, as Omniglot's.

export function makePad(onStroke = () => {}) {
  const element = h("canvas.pad", { width: SIDE, height: SIDE, role: "img", "aria-label": t.drawHere });
  const context = element.getContext("2d");
  const [paper, ink] = store.info.invert ? ["#000", "#fff"] : ["#fff", "#000"];
  Object.assign(context, { fillStyle: paper, strokeStyle: ink, lineWidth: PEN, lineCap: "round" });
  let last = null;
  let blank = true;

  function lineTo(event) {
    const box = element.getBoundingClientRect();
    const point = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    const [x, y] = point.map((share) => share * SIDE);
    context.beginPath();
    context.moveTo(...(last ?? [x - 0.1, y]));
    context.lineTo(x, y);
    context.stroke();
    last = [x, y];
    blank = false;
  }

  function clear() {
    context.fillRect(0, 0, SIDE, SIDE);
    blank = true;
  }

  element.onpointerdown = (event) => {
    if (event.button || !event.isPrimary) return;
    element.setPointerCapture(event.pointerId);
    lineTo(event);
  };
  element.onpointermove = (event) => last && event.isPrimary && lineTo(event);
  element.onlostpointercapture = () => {
    last = null;
    onStroke();
  };
  clear();
  return { element, clear, isBlank: () => blank, capture: () => snapshot(element, "drawing", "png") };
}
