// Building elements. Strings only ever become text nodes, so users' text stays text.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const { style, ...rest } = properties;
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(rest)) {
    if (/^(aria|data)-/.test(name)) element.setAttribute(name, value);
    else element[name] = value;
  }
  for (const [name, value] of Object.entries(style ?? {})) element.style.setProperty(name, value);
  return fill(element, children);
}

// Replaces an element's children. Lists are flattened, and false values left out.
export function fill(element, ...children) {
  const nodes = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child) nodes.append(child);
  element.replaceChildren(nodes);
  return element;
}

export const button = (label, onclick, className = "") =>
  el("button", { type: "button", className, onclick }, label);

export const note = (...children) => el("p", { className: "note" }, children);

export const fault = (error, retry) =>
  el(
    "p",
    { className: "note fault", role: "alert" },
    el("span", {}, error.message),
    retry && button(error.remedy ?? "Try again", retry),
  );

const overflows = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.scrollWidth > target.clientWidth) target.tabIndex = 0;
    else target.removeAttribute("tabindex");
  }
});

// A box for what may be too wide. While it is, Tab reaches it, so that the arrow keys scroll it.
export function scroller(child) {
  const box = el("div", { className: "scroller" }, child);
  overflows.observe(box);
  return box;
}

// How much of the window's top the header covers.
export function covered() {
  const header = document.querySelector("body > :not([hidden]) > header");
  return Math.max(header?.getBoundingClientRect().bottom ?? 0, 0);
}
