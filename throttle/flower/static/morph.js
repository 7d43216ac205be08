// Changes a part of the page into a fresh copy of it, touching only what differs, so that focus,
// typed text, selections and half-made clicks survive.

import { keepPlaces, mustKeepPlaces, rememberPlace } from "./steady.js";

// A node is only ever changed into one with the same identity. So a row stays its key's row, and
// a button never comes to mean something else.
function identity(node) {
  const { id, ask, send } = node.dataset ?? {};
  return JSON.stringify([node.nodeName, node.id, id, ask, send]);
}

function morphChildren(old, fresh, isSteady) {
  const unused = new Map();
  for (const child of [...old.childNodes].reverse()) {
    const id = identity(child);
    if (!unused.has(id)) unused.set(id, []);
    unused.get(id).push(child);
  }
  const children = [...fresh.childNodes].map((child) => {
    const kept = unused.get(identity(child))?.pop();
    if (kept) morphNode(kept, child, isSteady);
    return kept ?? child;
  });
  const leftOver = [...unused.values()].flat();
  if (isSteady && mustKeepPlaces(old, children)) return keepPlaces(old, children, leftOver);

  for (const child of leftOver) child.remove();
  let next = old.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
}

function morphNode(old, fresh, isSteady) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh, isSteady);
}

const isShown = (element) => element.isConnected && getComputedStyle(element).visibility === "visible";

// Return a function that gives the focus back. If the element has gone by then, the focus goes to
// the row or card that it was in, and never to another button, which a second Enter would press.
export function rememberFocus(element = document.activeElement) {
  const trail = [element];
  while ((element = element.parentElement?.closest("[tabindex]"))) trail.push(element);
  return () => trail.find(isShown)?.focus({ preventScroll: true });
}

// Unless it `isSteady`, lists take their new order even while they are in sight.
export function morph(old, fresh, isSteady) {
  const hasFocus = () => old.contains(document.activeElement) && isShown(document.activeElement);
  const restoreFocus = hasFocus() ? rememberFocus() : null;
  const restorePlace = rememberPlace(old);
  morphNode(old, fresh, isSteady);
  restorePlace();
  if (!hasFocus()) restoreFocus?.();
}
