// Edits go to the server one at a time, in order. One that cannot get through waits, and is not lost.

import { pause, posting, request } from "./api.js";
import { changed, refresh } from "./store.js";

const RETRY_PAUSE = 1000;

export const queue = { length: 0, isWaiting: false, wasRefused: false };

let last = Promise.resolve();
let isGivenUp = false;

/** Those that wait then fail, each with a notice from which it can be tried again. */
export const giveUp = () => (isGivenUp = true);

export function send(url, body) {
  // With this key, the server makes an edit once, however often it arrives.
  const options = posting(body, { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") });
  queue.length += 1;
  changed();
  const done = last.then(() => untilThrough(url, options)).finally(async () => {
    await refresh().catch(() => {});
    queue.length -= 1;
    queue.isWaiting = false;
    isGivenUp &&= queue.length > 0;
    changed();
  });
  last = done.catch(() => {});
  return done;
}

async function untilThrough(url, options) {
  for (;;) {
    try {
      const response = await request(url, options);
      queue.wasRefused = false;
      return response;
    } catch (error) {
      if (!error.isPassing || isGivenUp) {
        queue.wasRefused = true;
        throw error;
      }
    }
    queue.isWaiting = true;
    changed();
    await pause(RETRY_PAUSE);
  }
}

addEventListener("beforeunload", (event) => queue.length && event.preventDefault());
