// What stands around a document's text: its name, the reader's position and the best passages.

import { $, button, el, fill } from "./dom.js";
import { lastUpTo } from "./spans.js";
import { counted, headingsBelow, number, pageOrLine, shortened } from "./wording.js";

const header = new ResizeObserver(([{ target }]) => {
  if (target.isConnected) $("reader").style.setProperty("--header", `${target.offsetHeight}px`);
});

export function openFrame() {
  fill($("reader"), $("reader-template").content.cloneNode(true)).hidden = false;
  header.observe($("reader").querySelector("header"));
  $("toggle-outline").onclick = () => closeContents() || openContents();
}

export function closeFrame() {
  header.disconnect();
  fill($("reader")).hidden = true;
}

export function showName(name) {
  document.title = name;
  $("reader").querySelector("h1").textContent = name;
}

export function showText({ id, index, length, metadata }, text) {
  const pairs = [
    ...(index ? [["index", index]] : []),
    ["id", id],
    ["length", counted(length, "character")],
    ...Object.entries(metadata).filter(([, value]) => value !== id),
  ];
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const fact = ([name, value]) =>
    el("div", {}, el("dt", {}, name), el("dd", { dir: "auto" }, shown(value)));
  fill($("reader").querySelector("main"), el("dl", { className: "facts" }, pairs.map(fact)), text);
  $("reader").querySelector(".find").hidden = false;
}

export function showPosition({ title, length, page_starts: pages }, offset, headings) {
  const page = lastUpTo(pages, offset) + 1;
  const path = headingsBelow(title, headings).map((text, at) => el("bdi", {}, at && " › ", text));
  const label = `Page ${number(page)} of ${number(pages.length)}${path.length ? " · " : ""}`;
  fill($("position"), page && el("span", {}, label), path);
  $("map").style.setProperty("--here", offset / Math.max(length, 1));
}

// `matches` is null if nothing is sought. Without any, the stops are the best passages.
export function showTally(matches, { stops, at }) {
  const position = `${number(at + 1)} of ${number(stops.length)}`;
  let tally = matches ? "No match" : "";
  if (matches?.length) tally = at < 0 ? counted(stops.length, "match", "matches") : position;
  else if (at >= 0) tally = `Best ${position}`;
  $("tally").textContent = tally;
  for (const name of ["previous", "next"]) $(name).disabled = !stops.length;
}

export function showBest(passages, open) {
  const entry = (passage) => {
    const label = [passage.section.at(-1), pageOrLine(passage)].filter(Boolean).join(" · ");
    const preview = el("bdi", {}, shortened(passage.preview, 90));
    return button([el("bdi", { className: "place" }, label), preview], () => open(passage));
  };
  $("best").hidden = !passages.length;
  fill(
    $("best").querySelector("ol"),
    passages.map((passage) => el("li", {}, entry(passage))),
  );
  $("toggle-outline").hidden = $("best").hidden && $("outline").hidden;
}

// On a narrow screen the outline and the best passages lie over the text, when asked for.
function openContents() {
  $("toggle-outline").ariaExpanded = true;
  ($("contents").querySelector("[aria-current]") ?? $("contents").querySelector("button")).focus();
}

// Whether they were open.
export function closeContents() {
  if ($("toggle-outline").ariaExpanded !== "true") return false;
  $("toggle-outline").ariaExpanded = false;
  $("toggle-outline").focus();
  return true;
}
