// Keeps the page live: fetches it again, and changes only what differs, so that focus,
// selections and half-made clicks survive.

const INTERVAL_MS = 1000;
const PATIENCE_MS = 20000;

const live = document.getElementById("throttles-live");
const [dot, label] = document.getElementById("throttles-pulse").children;
let asked = 0;
let shown = 0;

function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) {
    old.replaceWith(fresh);
  } else if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    const olds = [...old.childNodes];
    const freshes = [...fresh.childNodes];
    freshes.forEach((child, i) => (olds[i] ? morph(olds[i], child) : old.append(child)));
    olds.slice(freshes.length).forEach((child) => child.remove());
  }
}

function report(text, isWell) {
  if (label.textContent !== text) label.textContent = text;
  dot.className = `status-dot status-dot-${isWell ? "live" : "error"}`;
}

function reportStale(text) {
  report(text, false);
  live.classList.add("throttles-stale");
}

// fetch refuses an address with a password in it, which is what a relative one can resolve to.
export const address = (path) => location.origin + path;

export async function refresh() {
  const turn = ++asked;
  let response, html;
  try {
    const options = { redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) };
    response = await fetch(address(location.pathname + location.search), options);
    html = await response.text();
  } catch {
    return reportStale("Flower is not answering");
  }
  if (turn < shown) return;
  shown = turn;
  if (response.type === "opaqueredirect" || response.status === 401) {
    return reportStale("Logged out: reload the page");
  }
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById(live.id);
  if (!fresh) return reportStale(`Flower answered ${response.status}`);
  morph(live, fresh);
  report(response.status === 503 ? "No store" : "Live", response.status !== 503);
  document.dispatchEvent(new Event("throttles-refreshed"));
}

export async function keepLive() {
  for (;;) {
    const began = performance.now();
    if (!document.hidden) await refresh();
    // A page that is slow to make is asked for less often.
    const rest = Math.max(INTERVAL_MS, Math.min(performance.now() - began, 5 * INTERVAL_MS));
    await new Promise((resolve) => setTimeout(resolve, rest));
  }
}
