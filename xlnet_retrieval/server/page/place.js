// The reader's place in a view. It is kept in the history, so it outlasts Back and a reload.

const PAUSE = 150; // milliseconds: browsers limit how often the history may be written

let describe = null;
let timer;

// `describer` gives the place in the view that is shown. Without one, nothing is kept.
export function keepPlace(describer = null) {
  clearTimeout(timer);
  describe = describer;
}

export function savePlace() {
  clearTimeout(timer);
  if (describe) history.replaceState({ ...history.state, place: describe() }, "");
}

export const savedPlace = () => history.state?.place ?? null;

export function savePlaceSoon() {
  clearTimeout(timer);
  timer = setTimeout(savePlace, PAUSE);
}

for (const type of ["scroll", "focusin"]) addEventListener(type, savePlaceSoon);
addEventListener("beforeunload", savePlace);
history.scrollRestoration = "manual";
