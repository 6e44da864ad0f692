// The server renders and escapes every page. This script fetches a page again and swaps the
// regions that changed, and turns buttons and dialogs into calls of the JSON API.
"use strict";

const POLL_MS = 3000;
const REFRESH_MS = 200;
const LONGEST_STREAMED = 20000;
const find = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Before the first paint, so the page never flashes in the other theme.
document.documentElement.dataset.theme = localStorage.getItem("queuety-theme") ?? "";

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("queuety-theme", dataset.theme === system ? "" : dataset.theme);
}

// Keeping the page fresh

const rendered = new Map();
let loading = null;
let wanted = false;

// One request at a time. Whatever is asked for meanwhile becomes one more.
function refresh() {
  wanted = true;
  loading ??= (async () => {
    while (wanted) {
      wanted = false;
      await load();
    }
    loading = null;
  })();
  return loading;
}

async function load() {
  const stale = find("#stale");
  try {
    const response = await fetch(location.href);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    swap(new DOMParser().parseFromString(await response.text(), "text/html"));
    stale.hidden = true;
  } catch (error) {
    stale.textContent = `This page may be out of date: ${error.message}.`;
    stale.hidden = false;
  }
}

function swap(fresh) {
  const before = find("[data-event]")?.dataset.event;
  for (const region of all("[data-region]")) {
    const next = fresh.getElementById(region.id);
    if (!next || next.outerHTML === rendered.get(region.id)) continue;
    rendered.set(region.id, next.outerHTML);
    const opened = all("details[open]", region).map((each) => each.id);
    const scrolled = [region, ...all(".scroll, .body", region)].map((e) => [e.scrollLeft, e.scrollTop]);
    const focused = region.contains(document.activeElement) && document.activeElement.id;
    region.replaceWith(next);
    for (const each of all("details", next)) each.open = opened.includes(each.id);
    [next, ...all(".scroll, .body", next)].forEach((e, n) => e.scrollTo(...(scrolled[n] ?? [0, 0])));
    if (focused) document.getElementById(focused)?.focus();
  }
  if (find("[data-event]")) showRun(before);
}

async function poll() {
  for (;;) {
    await pause(POLL_MS);
    const reading = document.hidden || !getSelection().isCollapsed;
    // A run that has ended has no stream, and may yet be retried by someone else.
    if (!reading && find("[data-poll], [data-ended], #stale:not([hidden])")) await refresh();
  }
}

// One run

let source = null;
let refreshing = null;
let streamedBy = "";

function showRun(before) {
  const { event, newest } = find("[data-event]").dataset;
  const scrubber = find("#scrubber");
  scrubber.max = newest;
  if (!wanted) scrubber.value = event;
  if (event !== before) {
    reveal(find(".events [aria-current]"), find("#timeline"));
    reveal(find(".node.current"), find("#diagram"));
    find("#event .body").scrollTop = 0;
  }
  listen();
}

// Unlike scrollIntoView, this leaves the page itself where it is.
function reveal(element, pane) {
  if (!element) return;
  const inner = element.getBoundingClientRect();
  const outer = pane.getBoundingClientRect();
  const shift = (low, high) =>
    Math.min(0, inner[low] - outer[low] - 40) || Math.max(0, inner[high] - outer[high] + 40);
  pane.scrollBy(shift("left", "right"), shift("top", "bottom"));
}

// A hidden tab lets go of its stream, since a browser has few connections for each host.
function listen() {
  const { stream, cursor, ended } = find("#summary").dataset;
  if (ended !== undefined || document.hidden) return hangUp();
  if (source) return;
  source = new EventSource(`${stream}?detail=events&after=${cursor}`);
  source.addEventListener("chunk", (message) => showChunk(JSON.parse(message.data)));
  source.addEventListener("timeline", (message) => {
    if (/^(action|step|compensation|hook)_(completed|failed|interrupted)$/.test(JSON.parse(message.data).event)) hideChunks();
    refreshSoon();
  });
  for (const last of ["end", "refused", "error"]) {
    source.addEventListener(last, () => {
      if (last !== "error" || source.readyState === EventSource.CLOSED) hangUp();
      refreshSoon(last === "end" ? REFRESH_MS : POLL_MS);
    });
  }
}

function hangUp() {
  source?.close();
  source = null;
  hideChunks();
}

function refreshSoon(ms = REFRESH_MS) {
  refreshing ??= pause(ms).then(() => {
    refreshing = null;
    refresh();
  });
}

function showChunk({ text, visit, attempt }) {
  const output = find("#streaming pre");
  const earlier = streamedBy === `${visit}.${attempt}` ? output.textContent : "";
  streamedBy = `${visit}.${attempt}`;
  output.textContent = (earlier + text).slice(-LONGEST_STREAMED);
  find("#streaming").hidden = false;
  output.scrollTop = output.scrollHeight;
}

function hideChunks() {
  streamedBy = "";
  find("#streaming").hidden = true;
}

function stepTo(url) {
  history.replaceState(null, "", url);
  return refresh();
}

function stepBy(distance) {
  const { event, newest } = find("[data-event]").dataset;
  const at = Number(new URLSearchParams(location.search).get("at") ?? event) + distance;
  if (at >= 1 && at <= Number(newest)) stepTo(`?at=${at}`);
}

// Calling the API

let toastTimer;

function toast(text, bad = false) {
  const element = find("#toast");
  Object.assign(element, { textContent: text, className: bad ? "bad" : "", hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), bad ? 8000 : 2500);
}

function confirmed(title, text) {
  const dialog = find("#confirm");
  find("h2", dialog).textContent = `${title}?`;
  find("p", dialog).textContent = text;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function callApi({ call, method = "POST", done, then }, body) {
  const response = await fetch(call, { method, body, headers: { "content-type": "application/json" } });
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.message ?? `The server answered ${response.status}.`);
  toast(reply.outcome === "queued" ? "Queued in the mailbox" : done);
  const next = new URL(then?.replace("{id}", reply.id) ?? location.href, location.href);
  if (next.pathname === location.pathname) stepTo(next);
  else location.assign(next);
}

async function press(button) {
  const { confirm, body } = button.dataset;
  if (confirm && !(await confirmed(button.textContent, confirm))) return;
  button.disabled = true;
  await callApi(button.dataset, body).catch((error) => toast(error.message, true));
  button.disabled = false;
}

// JSON goes as it was typed, because parsing it here would round big integers.
function bodyOf(form) {
  const members = all("[name]", form).filter((field) => field.value.trim()).map((field) => {
    const isJson = field.tagName === "TEXTAREA";
    if (isJson) JSON.parse(field.value);
    return `${JSON.stringify(field.name)}:${isJson ? field.value : JSON.stringify(field.value)}`;
  });
  return `{${members.join(",")}}`;
}

async function submit(form) {
  const [problem, button] = [find(".problem", form), find(".primary", form)];
  button.disabled = problem.hidden = true;
  try {
    await callApi(form.dataset, bodyOf(form));
    form.closest("dialog").close();
    form.reset();
  } catch (error) {
    Object.assign(problem, { textContent: error.message, hidden: false });
  }
  button.disabled = false;
}

// Wiring

const CLICKS = {
  "#theme": switchTheme,
  "[data-step]": (link) => stepTo(link.getAttribute("href")),
  "button[data-call]": press,
  "[data-open]": (button) => document.getElementById(button.dataset.open).showModal(),
  "[data-close]": (button) => button.closest("dialog").close(),
  "[data-fill]": (button) => (find("input", button.form).value = button.dataset.fill),
};

addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  for (const [selector, act] of Object.entries(CLICKS)) {
    const target = event.target.closest(selector);
    if (!target) continue;
    event.preventDefault();
    act(target);
  }
});

addEventListener("submit", (event) => {
  if (!event.target.dataset.call) return;
  event.preventDefault();
  submit(event.target);
});

addEventListener("input", ({ target }) => {
  if (target.id === "scrubber") stepTo(`?at=${target.value}`);
  else target.closest("[data-filter]")?.submit();
});

addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (modified || event.target.closest("input, textarea, select, dialog")) return;
  const distance = { ArrowLeft: -1, k: -1, ArrowRight: 1, j: 1 }[event.key];
  if (event.key === "/") find(".search input").focus();
  else if (distance && find("[data-event]")) stepBy(distance);
  else return;
  event.preventDefault();
});

document.addEventListener("visibilitychange", () => {
  if (find("[data-event]")) listen();
});

addEventListener("DOMContentLoaded", () => {
  for (const region of all("[data-region]")) rendered.set(region.id, region.outerHTML);
  if (find("[data-event]")) showRun();
  poll();
});
