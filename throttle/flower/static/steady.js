// Keeps what a person points at, has the focus on or is reading where it is, while the page changes.

// What has a place of its own. A word in a sentence or a line in a chart moves by right.
const LANDMARKS = "[data-id], .btn, input, figure, dl, .detail-card, .throttles-heading";
const MOST_GONE = 10; // A list with so many rows that have gone takes no new ones, or it would grow for ever.

const topOf = (element) => element.getBoundingClientRect().top;

function isInSight(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

let isPointerLatest = false;
document.addEventListener("pointermove", () => (isPointerLatest = true));
document.addEventListener("focusin", () => (isPointerLatest = false));

// Return a function that scrolls the page until the element in use is back at its place on the screen.
// Browsers do that only for the top of the screen, and Safari not at all.
export function rememberPlace(root) {
  document.body.style.minHeight = `${scrollY + innerHeight}px`; // A shorter page would slide down.
  const landmarks = [...root.querySelectorAll(LANDMARKS)].filter(isInSight);
  const pointedAt = landmarks.filter((each) => each.matches(":hover")).reverse();
  const focused = landmarks.filter((each) => each === document.activeElement);
  const watched = landmarks.filter((each) => scrollY > 0 && topOf(each) >= 0);
  const inUse = isPointerLatest ? [...pointedAt, ...focused] : [...focused, ...pointedAt];
  const places = [...inUse, ...watched].map((element) => [element, topOf(element)]);
  return () => {
    const [element, top] = places.find(([each]) => each.isConnected) ?? [];
    if (element && topOf(element) !== top) scrollBy(0, topOf(element) - top);
  };
}

// Whether a list with data-steady must keep its rows in their places. `rows` are those that it should have.
export function mustKeepPlaces(list, rows) {
  if (!list.matches("[data-steady]") || !isInSight(list)) return false;
  const isInUse = list.matches(":hover, :has(:focus-visible)") || document.querySelector("dialog[open]");
  return isInUse || rows.some((row) => row.parentNode === list && row.dataset?.id !== undefined);
}

// A row that has gone stays as a blank with its name, and new rows go to the end.
export function keepPlaces(list, rows, leftOver) {
  const gone = leftOver.filter((node) => node.dataset?.id !== undefined);
  for (const node of leftOver) {
    if (gone.includes(node)) node.classList.add("throttles-gone");
    else node.remove();
  }
  if (gone.length < MOST_GONE) list.append(...rows.filter((row) => row.parentNode !== list));
  const wanted = rows.filter((row) => row.nodeType === Node.ELEMENT_NODE);
  const isOutdated = gone.length > 0 || wanted.some((row, index) => row !== list.children[index]);
  list.toggleAttribute("data-outdated", isOutdated);
}
