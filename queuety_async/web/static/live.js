// Keep the page true: fetch it again, change only what differs, and say so when that cannot be done.
"use strict";

const POLL_MS = 2000;
const PULSE_TIMEOUT_MS = 3000;
const LOAD_TIMEOUT_MS = 60000;
// A page that is slow to make rests this many times as long before it is made again.
const REST_FACTOR = 8;
const TROUBLES = {
  signedOut: "You are signed out. Reload the page to sign in again.",
  noAnswer: "The server is not answering. This page will catch up when it can.",
};

let trouble = "";
let loading = null;
let wanted = false;
let loadMs = 0;
let loadedAt = Date.now();

// Whatever lacks the header came from a login or a proxy, even if it says 200.
async function ask(url, options) {
  const response = await fetch(url, { ...options, redirect: "manual" }).catch(() => null);
  if (!response) return { kind: "noAnswer" };
  if (response.headers.has("queuety")) return { response };
  return { kind: response.status >= 404 ? "noAnswer" : "signedOut" };
}

async function read(url, timeoutMs) {
  const { response, kind } = await ask(url, { signal: AbortSignal.timeout(timeoutMs) });
  if (kind) return { problem: TROUBLES[kind] };
  if (response.status === 403) return { problem: TROUBLES.signedOut };
  const { gone } = find("main").dataset;
  if (response.status === 404 && gone) return { problem: gone, isGone: true };
  const html = await response.text().catch(() => null);
  if (html === null) return { problem: TROUBLES.noAnswer };
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const problem = find("main", fresh)?.dataset.trouble;
  return problem ? { problem } : { fresh };
}

const isHeld = () => !getSelection().isCollapsed;

function showState() {
  const restSeconds = Math.round((loadMs * REST_FACTOR) / 1000);
  const isSlow = restSeconds > 5;
  const [tone, text] = trouble ? ["bad", "Not live"]
    : isHeld() ? ["warn", "Held: text is selected"]
    : isSlow ? ["warn", `Every ${restSeconds} s`] : ["good", "Live"];
  // Rewriting an alert would have it read aloud again.
  if (find("#live").textContent !== text) Object.assign(find("#live"), { className: tone, textContent: text });
  if (find("#trouble").textContent !== trouble) Object.assign(find("#trouble"), { textContent: trouble, hidden: !trouble });
}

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
  const began = Date.now();
  const { fresh, problem = "", isGone = false } = await read(location.href, LOAD_TIMEOUT_MS);
  [trouble, loadedAt, loadMs] = [problem, Date.now(), problem ? 0 : Date.now() - began];
  document.body.classList.toggle("gone", isGone);
  if (fresh) {
    document.title = fresh.title;
    const focused = document.activeElement;
    morph(find("main"), find("main", fresh));
    // Moving an element takes the focus from it.
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  }
  showState();
  dispatchEvent(new Event("shown"));
}

// An element is never reused for another row, link or call, so a click lands on what was seen.
const identity = (node) =>
  [node.nodeName, node.id || node.dataset?.call || node.getAttribute?.("href")].join(" ");

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.matches("dialog[open], select:focus")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "style" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const spare = Map.groupBy(old.childNodes, identity);
  const children = [...fresh.childNodes].map((child) => {
    const twin = spare.get(identity(child))?.shift();
    if (twin) morph(twin, child);
    return twin ?? child;
  });
  for (const left of [...spare.values()].flat()) left.remove();
  children.forEach((child, place) => {
    if (old.childNodes[place] !== child) old.insertBefore(child, old.childNodes[place] ?? null);
  });
}

async function takePulse() {
  const before = loadedAt;
  const { problem } = await read(document.body.dataset.pulse, PULSE_TIMEOUT_MS);
  if (problem && before === loadedAt) trouble = problem;
  showState();
}

// For whatever the reader did not ask for. Returns whether it did refresh.
function refreshIfFree(restFactor) {
  const isResting = Date.now() - loadedAt < loadMs * restFactor;
  if (document.hidden || loading || isResting || (isHeld() && !trouble)) return false;
  refresh();
  return true;
}

function goTo(url) {
  history.replaceState(null, "", url);
  return refresh();
}

onClick("[data-whole]", () => {
  const url = new URL(location.href);
  const { event } = find("main").dataset;
  url.searchParams.set("whole", "1");
  if (event) url.searchParams.set("at", event);
  goTo(url);
});

document.addEventListener("selectionchange", showState);
document.addEventListener("visibilitychange", () => refreshIfFree(0));

addEventListener("DOMContentLoaded", () => {
  trouble = find("main").dataset.trouble ?? "";
  showState();
  dispatchEvent(new Event("shown"));
  setInterval(() => refreshIfFree(REST_FACTOR) || document.hidden || takePulse(), POLL_MS);
});
