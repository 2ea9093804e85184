// Showing the view that the address names, and turning keys and links into moves.

import { current, go, leaveDocument, leaveSimilar } from "./address.js";
import { $ } from "./dom.js";
import { hideFinder, showFinder, stepThroughHits } from "./finder.js";
import { form } from "./form.js";
import { closeContents } from "./frame.js";
import { keepPlace } from "./place.js";
import { Reader } from "./reader.js";

let reader = null;

function show() {
  const state = current();
  keepPlace();
  reader?.close();
  if (state.doc) hideFinder();
  reader = state.doc ? new Reader(state) : null;
  if (!reader) showFinder(state);
}

const step = (by) => (reader ? reader.step(by) : stepThroughHits(by));

function actionOf({ key, target }) {
  const by = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (target.matches("input:not([type=radio], [type=checkbox])")) {
    return key === "ArrowDown" && target === form.elements.q && (() => step(1));
  }
  if (by) return target.matches(".hit h2 a") && (() => step(by));
  return {
    j: () => step(1),
    k: () => step(-1),
    "/": () => (reader ? $("find") : form.elements.q).select(),
    Escape: reader ? () => closeContents() || leaveDocument() : current().like && leaveSimilar,
  }[key];
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const action = !document.querySelector("dialog[open]") && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
});

addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='?']");
  const isElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!link || isElsewhere || event.defaultPrevented) return;
  event.preventDefault();
  go(link.href);
});

addEventListener("popstate", show);
addEventListener("moved", show);
show();
