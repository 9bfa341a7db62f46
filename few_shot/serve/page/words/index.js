// The language in use. `t` holds its words.

import en from "./en.js";
import zh from "./zh.js";

export let t;

function use(words) {
  t = words;
  document.documentElement.lang = words.code;
}

export const otherLanguage = () => (t === en ? zh : en);

export function switchLanguage() {
  use(otherLanguage());
  localStorage.setItem("language", t.code);
}

use((localStorage.getItem("language") ?? navigator.language).startsWith("zh") ? zh : en);
