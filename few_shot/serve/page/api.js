// Requests to the server. URLs are relative, so that the page works under a proxy's prefix.

import { askSecret } from "./parts/dialogs.js";
import { t } from "./words/index.js";

const IMAGES_A_REQUEST = 8;
const RETRIES = 5;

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

export async function request(url, options = {}, retries = RETRIES) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw new Error(t.offline);
  });
  if (response.ok) return response;
  if (response.status === 401) {
    await askForToken(Boolean(token));
    return request(url, options, retries);
  }
  if (response.status === 503 && retries) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    return request(url, options, retries - 1);
  }
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? `${response.status} ${response.statusText}`);
}

export const get = async (url) => (await request(url)).json();

export async function post(url, body) {
  const headers = { "Content-Type": "application/json" };
  return (await request(url, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/**
 * Sends images ({file, path}) a few at a time, and yields each lot as [{image, row, revision}].
 * One that is too large, or that has gone from the disk, gets an error in its own row.
 */
export async function* upload(url, images, mostBytes, fields = {}) {
  const room = mostBytes - (1 << 16); // The rest is for the form's own lines.
  for (const lot of lotsOf(images, room)) {
    const body = new FormData();
    for (const [name, value] of Object.entries(fields)) body.append(name, value);
    const faults = await Promise.all(lot.map((image) => faultOf(image, room)));
    const good = lot.filter((_, place) => !faults[place]);
    for (const { file, path } of good) body.append("images", file, path);
    const response = good.length ? await request(url, { method: "POST", body }) : null;
    const rows = (await response?.json()) ?? [];
    const revision = response && Number(response.headers.get("Classifier-Revision"));
    yield lot.map((image, place) => {
      return { image, revision, row: faults[place] ? { error: faults[place] } : rows.shift() };
    });
  }
}

async function faultOf({ file, path }, room) {
  if (file.size > room) return t.tooLarge(path, Math.round(room / 2 ** 20));
  return file.slice(0, 1).arrayBuffer().then(() => null, () => t.gone(path));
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
