// Keeps the page live by fetching it again, and says so when that fails.

import { morph } from "./morph.js";

const INTERVAL_MS = 1000;
const SILENCE_MS = 3000; // With the interval, lost contact shows within 4 s.
const PATIENCE_MS = 10000;

const live = document.getElementById("throttles-live");
const lost = document.getElementById("throttles-lost");
const [dot, label] = document.getElementById("throttles-pulse")?.children ?? [];
let asked = 0;
let shown = 0;
let shownAt = new Date();
let arrangedFor = location.search; // Lists keep their order, and rules their form, until the query is another.

function report(trouble) {
  const text = trouble ? `${trouble}. This page is from ${shownAt.toLocaleTimeString()}.` : "";
  if (lost.textContent !== text) lost.textContent = text;
  lost.hidden = !trouble;
  live.classList.toggle("throttles-stale", Boolean(trouble));
  if (!dot) return;
  label.textContent = trouble ? "Not live" : "Live";
  dot.className = `status-dot status-dot-${trouble ? "error" : "live"}`;
}

// fetch refuses an address with a password in it, which is what a relative one can resolve to.
export const address = (path) => location.origin + path;
export const parse = (html) => new DOMParser().parseFromString(html, "text/html");
export const isLoggedOut = (response) => response.type === "opaqueredirect" || response.status === 401;

// Return the fresh page, or what is wrong.
async function fetchPage(query, isSteady) {
  try {
    const cards = isSteady && live.querySelector("[data-cards]")?.dataset.cards;
    const headers = cards ? { "Throttles-Cards": cards } : {};
    const options = { headers, redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) };
    const response = await fetch(address(location.pathname + query), options);
    const withDigests = response.headers.get("Content-Location"); // In place of hidden keys that were typed.
    if (withDigests && withDigests !== query && query === location.search) {
      history.replaceState(null, "", location.href.split(/[?#]/)[0] + withDigests + location.hash);
    }
    if (isLoggedOut(response)) return { trouble: "Logged out: reload the page" };
    const fresh = parse(await response.text()).getElementById(live.id);
    if (fresh && response.status === 503) return { trouble: "The store is not answering" };
    if (!fresh && !response.ok) return { trouble: `Flower answered with the error ${response.status}` };
    if (fresh && fresh.dataset.around === live.dataset.around) return { fresh };
    location.reload(); // A task's page has changed in Flower's own part, around the live one.
    return {};
  } catch {
    return { trouble: "Flower is not answering" };
  }
}

export async function refresh() {
  const turn = ++asked;
  const silence = setTimeout(() => {
    if (turn > shown && lost.hidden) report("No answer from Flower or the store");
  }, SILENCE_MS);
  const query = location.search;
  const isSteady = arrangedFor === query;
  const { fresh, trouble } = await fetchPage(query, isSteady);
  clearTimeout(silence);
  if (turn < shown) return;
  shown = turn;
  if (fresh) {
    morph(live, fresh, isSteady);
    if (!isSteady) arrangedFor = query;
    shownAt = new Date();
  }
  report(trouble);
  document.dispatchEvent(new Event("throttles-refreshed"));
}

export async function keepLive() {
  for (;;) {
    if (!document.hidden) await refresh();
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  }
}

// What is typed in a form with data-query becomes part of the page's address.
let typing;
live.addEventListener("input", ({ target }) => {
  if (!target.closest("[data-query]")) return;
  const query = new URLSearchParams(location.search);
  query.set(target.name, target.value);
  for (const name of ["after", "after_json"]) query.delete(name); // A list begins at its first page again.
  history.replaceState(null, "", `${location.href.split(/[?#]/)[0]}?${query}`);
  clearTimeout(typing);
  typing = setTimeout(refresh, 150);
});
live.addEventListener("click", ({ target }) => {
  if (!target.closest("[data-rearrange]")) return;
  arrangedFor = null;
  refresh();
});
live.addEventListener("submit", (event) => event.preventDefault());
