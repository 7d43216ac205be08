// The controls. A button with data-ask opens the dialog; one with data-send acts at once.

import { address, refresh } from "./live.js";

const NAMES = { pause: "Pause", override: "Override", purge: "Purge" };
const DONE = {
  pause: "Paused.",
  resume: "Resumed.",
  override: "The new limit is in force.",
  "clear-override": "The override is cleared.",
};

const dialog = document.getElementById("throttles-dialog"); // Absent if the controls are off.
const form = dialog?.querySelector("form");
const fields = form?.elements;
const part = (name) => form.querySelector(`[data-part=${name}]`);
let asking = null;

function toast(message, kind) {
  const element = document.createElement("div");
  element.className = `toast toast-body border-0 p-3 text-bg-${kind}`;
  element.textContent = message;
  element.addEventListener("hidden.bs.toast", () => element.remove());
  document.getElementById("toast-container").append(element);
  new bootstrap.Toast(element, { delay: kind === "danger" ? 10000 : 4000 }).show();
}

// Return what to tell the operator, or throw it.
async function send(control, body) {
  const headers = { "Content-Type": "application/json", "X-XSRFToken": dialog.dataset.xsrf };
  const url = address(`${dialog.dataset.api}/${control}`);
  const response = await fetch(url, { method: "POST", headers, body }).catch(() => {
    throw new Error("Flower did not answer, so this may or may not have taken effect.");
  });
  if (!response.ok) {
    const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain");
    throw new Error(isOurs ? await response.text() : `Flower answered ${response.status}.`);
  }
  const { purged } = await response.json();
  return DONE[control] ?? `Purged ${purged.toLocaleString()} ${purged === 1 ? "job" : "jobs"}.`;
}

function reveal(element, isShown) {
  element.hidden = !isShown;
  for (const input of element.querySelectorAll("input")) input.disabled = !isShown;
}

function showScope() {
  reveal(part("key"), fields.scope.value !== "all");
  fields.key.placeholder = fields.scope.value === "json" ? 'null or ["eu", 7]' : "";
}

function ask(control, aim) {
  asking = { control, target: aim.target };
  form.reset();
  form.querySelector("h2").textContent = `${NAMES[control]} ${aim.target}`;
  for (const element of form.querySelectorAll("[data-for]")) {
    reveal(element, element.dataset.for.split(" ").includes(control));
  }
  reveal(part("scope"), aim.keyed);
  reveal(part("burst"), control === "override" && aim.kind === "TokenBucket");
  reveal(part("error"), false);
  if ("key" in aim) {
    // A text field would lose a line break, and hide spaces at the ends.
    const { key } = aim;
    const isPlain = typeof key === "string" && key && key === key.trim() && !/\p{C}/u.test(key);
    fields.scope.value = isPlain ? "text" : "json";
    fields.key.value = isPlain ? key : JSON.stringify(key);
  }
  showScope();
  fields.limit.placeholder = aim.kind === "Concurrency" ? "10" : "50/s";
  document.getElementById("throttles-declared").textContent = `Declared: ${aim.declared}`;
  fields.confirm.textContent = NAMES[control];
  fields.confirm.className = `btn btn-${control === "purge" ? "danger" : "primary"}`;
  fields.confirm.disabled = false;
  dialog.showModal();
  ({ pause: fields.duration, override: fields.limit, purge: fields.cancel })[control].focus();
}

function bodyOfForm() {
  const body = { target: asking.target };
  for (const { name, value, disabled } of [fields.limit, fields.burst, fields.duration]) {
    if (!disabled && value.trim()) body[name] = value.trim();
  }
  if (fields.scope.value === "text") body.key = fields.key.value.trim();
  if (fields.scope.value !== "json") return JSON.stringify(body);
  try {
    JSON.parse(fields.key.value);
  } catch {
    throw new Error('The key is not JSON. Write null for None, and ["eu", 7] for a tuple.');
  }
  // The key goes as it was typed, since JavaScript would round a long number.
  return `${JSON.stringify(body).slice(0, -1)},"key":${fields.key.value}}`;
}

async function submit(event) {
  event.preventDefault();
  const mine = asking; // During a long purge, the dialog may be closed and used for another.
  const isOpen = () => asking === mine && dialog.open;
  fields.confirm.disabled = true;
  fields.confirm.textContent = "Working…";
  try {
    toast(await send(mine.control, bodyOfForm()), "success");
    if (isOpen()) dialog.close();
  } catch (error) {
    if (!isOpen()) return toast(error.message, "danger");
    part("error").textContent = error.message;
    reveal(part("error"), true);
    fields.confirm.disabled = false;
    fields.confirm.textContent = NAMES[mine.control];
  }
  refresh();
}

async function sendAll(control, requests) {
  try {
    for (const request of requests) await send(control, JSON.stringify(request));
    toast(DONE[control], "success");
  } catch (error) {
    toast(error.message, "danger");
  }
  refresh();
}

if (dialog) {
  form.addEventListener("submit", submit);
  fields.scope.addEventListener("change", showScope);
  fields.cancel.addEventListener("click", () => dialog.close());
  document.addEventListener("click", ({ target }) => {
    const data = target.closest("[data-ask], [data-send]")?.dataset;
    if (data?.ask) ask(data.ask, JSON.parse(data.aim));
    if (data?.send) sendAll(data.send, JSON.parse(data.requests));
  });
}
