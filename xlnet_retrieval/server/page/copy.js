// Passages with their sources, as text for a prompt or a note.

import { $, button } from "./dom.js";
import { pageOrLine } from "./wording.js";

const THANKS = 1500; // milliseconds

function cited(hit, at) {
  const passage = hit.passages[at];
  const source = hit.source ?? [hit.index, hit.id].filter(Boolean).join(": ");
  const place = [source, pageOrLine(passage)].filter(Boolean).join(", ");
  return `Source: ${place}\n${passage.prompt_text}`;
}

export function withSources(hits) {
  const passages = hits.flatMap((hit) => hit.passages.map((_, at) => cited(hit, at)));
  return passages.map((text, at) => `[${at + 1}] ${text}\n`).join("\n");
}

export async function copy(text, control) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Plain HTTP to another machine has no clipboard.
    const box = $("copying").querySelector("textarea");
    box.value = text;
    $("copying").showModal();
    return box.select();
  }
  control.dataset.label ??= control.textContent;
  control.textContent = "Copied";
  setTimeout(() => control.replaceChildren(control.dataset.label), THANKS);
}

export const copyButton = (hit) =>
  button("Copy", ({ target }) => copy(cited(hit, 0), target), "quiet");
