// Requests to the server. URLs are relative, so that the page works under a proxy's prefix.

import { askSecret } from "./parts/dialogs.js";
import { t } from "./words/index.js";

const IMAGES_A_REQUEST = 8;
const PASSING = [408, 502, 503, 504]; // Statuses after which the same request may succeed.

let asking = null;

// The server prints the page's address with the token. It stays in this tab, and out of the history.
const given = new URLSearchParams(location.search).get("token");
if (given) {
  sessionStorage.setItem("token", given);
  history.replaceState(null, "", location.pathname + location.hash);
}

/** All the requests that were refused wait for one dialog. */
function askForToken(wasWrong) {
  asking ??= askSecret(t.tokenTitle, wasWrong ? t.tokenWrong : t.tokenHelp).then((token) => {
    sessionStorage.setItem("token", token.trim().replace(/[^!-~]/g, "?"));
    asking = null;
  });
  return asking;
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Its error is in the page's language, and `isPassing` if trying again may be enough. */
export async function request(url, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  let response, content;
  try {
    response = await fetch(url, { ...options, headers });
    content = await response.blob();
  } catch {
    throw Object.assign(new Error(t.offline), { isPassing: true });
  }
  const json = async () => JSON.parse(await content.text());
  if (response.ok) return { headers: response.headers, content, json };
  if (response.status === 401) {
    await askForToken(Boolean(token));
    return request(url, options);
  }
  const { code, error } = await json().catch(() => ({}));
  const isPassing = PASSING.includes(response.status);
  const words = t.errors[code] ?? (isPassing ? t.offline : t.errors[response.status]) ?? t.refused(response.status, error);
  throw Object.assign(new Error(words), { isPassing, code });
}

export const get = async (url) => (await request(url)).json();

/** The options of a POST, from a form or from JSON. */
export function posting(body, headers = {}) {
  if (body instanceof FormData) return { method: "POST", headers, body };
  return { method: "POST", headers: { ...headers, "Content-Type": "application/json" }, body: JSON.stringify(body) };
}

/**
 * Sends images ({file, path}) a few at a time by `send(form)`, and yields each lot as
 * {results: [{image, row}], undo}. One that is too large, or has gone, gets an error in its row.
 */
export async function* upload(images, mostBytes, send, fields = {}) {
  const room = mostBytes - (1 << 16); // The rest is for the form's own lines.
  for (const lot of lotsOf(images, room)) {
    const body = new FormData();
    for (const [name, value] of Object.entries(fields)) body.append(name, value);
    const contents = await Promise.all(lot.map((image) => contentOf(image, room)));
    lot.forEach(({ path }, place) => contents[place].error || body.append("images", contents[place], path));
    const response = body.has("images") ? await send(body) : null;
    const rows = (await response?.json()) ?? [];
    for (const row of rows) if (row.error) row.error = t.cannotRead(row.path, row.error);
    const results = lot.map((image, place) => ({ image, row: contents[place].error ? contents[place] : rows.shift() }));
    yield { results, undo: response?.headers.get("Classifier-Undo") };
  }
}

/** In memory, so that a request can be sent again whatever happens to the file. */
async function contentOf({ file, path }, room) {
  if (file.size > room) return { error: t.tooLarge(path, Math.round(room / 2 ** 20)) };
  return file.arrayBuffer().then((bytes) => new Blob([bytes]), () => ({ error: t.gone(path) }));
}

function lotsOf(images, room) {
  const lots = [];
  let bytes = Infinity;
  for (const image of images) {
    bytes += image.file.size;
    if (bytes > room || lots.at(-1).length === IMAGES_A_REQUEST) {
      lots.push([]);
      bytes = image.file.size;
    }
    lots.at(-1).push(image);
  }
  return lots;
}
