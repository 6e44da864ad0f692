// The server renders and escapes every page. This script has what the others share, the theme and
// the filters. live.js keeps a page true, calls.js works its buttons, and run.js a run's page.
"use strict";

const find = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Pages change under their readers, so no element has a listener of its own.
function onClick(selector, act) {
  addEventListener("click", (event) => {
    const target = event.target.closest(selector);
    if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    act(target, event);
  });
}

function onKey(keys, act) {
  addEventListener("keydown", (event) => {
    const isModified = event.ctrlKey || event.metaKey || event.altKey;
    if (!keys.includes(event.key) || isModified) return;
    if (event.target.closest("input, textarea, select, dialog, .canvas")) return;
    event.preventDefault();
    act();
  });
}

// Before the first paint, so the page never flashes in the other theme.
document.documentElement.dataset.theme = localStorage.getItem("queuety-theme") ?? "";

onClick("#theme", () => {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("queuety-theme", dataset.theme === system ? "" : dataset.theme);
});

onKey(["/"], () => find(".search input").select());

addEventListener("change", ({ target }) => {
  if (target.matches("[data-filter] select")) target.form.requestSubmit();
});

// An empty `where.key` would ask for runs whose value is empty.
addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

// On Back, a browser shows the controls as they were left, and not as these rows were filtered.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of all("[data-filter], .search")) form.reset();
});
