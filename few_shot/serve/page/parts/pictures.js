// The server's images. An <img> cannot send the token, so each is fetched when it comes into view.

import { request } from "../api.js";
import { store } from "../store.js";
import { dialog } from "./dialogs.js";
import { h } from "./dom.js";

const MOST_KEPT = 3000;

const pictures = new Map(); // from a URL to its blob's, or to the promise of that

const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting || !target.isConnected) watcher.unobserve(target);
    if (isIntersecting) load(target.dataset.url).then((url) => (target.src = url), () => {});
  }
}, { rootMargin: "300px" });

async function load(url) {
  if (!pictures.has(url)) pictures.set(url, request(url).then(({ content }) => URL.createObjectURL(content)));
  try {
    pictures.set(url, await pictures.get(url));
  } catch (error) {
    pictures.delete(url);
    throw error;
  }
  if (pictures.size > MOST_KEPT) {
    const [[oldest, blob]] = pictures;
    pictures.delete(oldest);
    if (typeof blob === "string") URL.revokeObjectURL(blob);
  }
  return pictures.get(url);
}

/** A map changes with the threshold, which changes with the good examples. */
function urlOf(id, { large = false, map = false }) {
  return `thumbnails/${id}?large=${large}${map ? `&map=true&at=${store.info.threshold}` : ""}`;
}

export const preload = (id, options) => load(urlOf(id, options)).catch(() => {});

/** An item is {id, name}, and has a `thumbnail` if the server does not keep it. */
export function picture({ id, name, thumbnail }, options = {}) {
  const url = urlOf(id, options);
  const image = h("img", { alt: options.large ? name : "", title: name, draggable: "false", "data-url": url });
  if (thumbnail?.startsWith("data:")) image.src = thumbnail;
  else if (typeof pictures.get(url) === "string") image.src = pictures.get(url);
  else watcher.observe(image);
  return image;
}

export function enlarge(item, options) {
  return dialog(item.name, () => picture(item, { ...options, large: true }), { look: "enlarged" });
}
