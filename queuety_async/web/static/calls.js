// Turn buttons and dialogs into calls of the JSON API, and say what came of each.
"use strict";

// What replaces a button is as likely to get the second half of a double click.
const SETTLE_MS = 400;
const SLOW_CALL_MS = 1500;
const FAILURES = {
  signedOut: "You are signed out, so nothing was done. Reload the page to sign in again.",
  noAnswer: "No answer came, so this may or may not have been done.",
  forbidden: "Nothing was done: you are signed out, or may not do this.",
  stale_visit: "Nothing was sent: the run has moved on since this form was opened.",
};

let toastTimer;
let formId = newId();

function newId() {
  return crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
}

function toast(text, ms = 5000, tone = "") {
  const element = find("#toast");
  Object.assign(element, { textContent: text, className: tone, hidden: !text });
  clearTimeout(toastTimer);
  if (ms) toastTimer = setTimeout(() => (element.hidden = true), ms);
}

function confirmed({ ask, confirm }) {
  const dialog = find("#confirm");
  find("h2", dialog).textContent = `${ask}?`;
  find("p", dialog).textContent = confirm;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

// Returns the reply, or throws what the reader is to be told.
async function callApi({ call, method = "POST" }, body) {
  toast("");
  toastTimer = setTimeout(toast, SLOW_CALL_MS, "Waiting for an answer. It may yet be done.", 0);
  const headers = { "content-type": "application/json" };
  const { response, kind } = await ask(call, { method, body, headers });
  toast("");
  if (kind) throw new Error(FAILURES[kind]);
  const reply = response.status === 204 ? {} : await response.json().catch(() => null);
  if (!reply) throw new Error(FAILURES.noAnswer);
  if (!response.ok) throw new Error(FAILURES[reply.reason ?? reply.error] ?? reply.message);
  return reply;
}

// Only the first place is filled: any later one is part of a user's name.
const filled = (text, fields) => text.replace(/\{(\w+)\}/, (whole, name) => fields[name] ?? whole);

function finish(texts, fields) {
  const text = filled(texts[fields.outcome] ?? texts.done, fields);
  const next = new URL(texts.then ? filled(texts.then, fields) : location.href, location.href);
  if (next.pathname === location.pathname) {
    toast(text);
    return history.replaceState(null, "", next);
  }
  sessionStorage.setItem("queuety-toast", text);
  location.assign(next);
}

// One call at a time, and none until the page has shown what the last one did.
async function exclusively(act) {
  const { classList } = document.body;
  if (classList.contains("calling")) return;
  classList.add("calling");
  await act();
  await Promise.all([refresh(), pause(SETTLE_MS)]);
  classList.remove("calling");
}

onClick("button[data-call]", async (button, event) => {
  // A copy, since the button goes on changing with the page behind the question.
  const seen = { ...button.dataset };
  if (event.detail > 1 || (seen.ask && !(await confirmed(seen)))) return;
  await exclusively(() =>
    callApi(seen, seen.body).then(
      (reply) => finish(seen, reply),
      (error) => toast(error.message, 10000, "bad"),
    ),
  );
});

// Nor may the second half of a double click answer the question that the first one opened.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("dialog footer")) event.preventDefault();
});

// JSON goes as it was typed, because parsing it here would round big integers.
function bodyOf(form) {
  const members = all("[name]", form).filter((field) => field.value.trim()).map((field) => {
    const isJson = "json" in field.dataset;
    if (isJson) JSON.parse(field.value);
    return `${JSON.stringify(field.name)}:${isJson ? field.value : JSON.stringify(field.value)}`;
  });
  return `{${members.join(",")}}`;
}

function showProblem(form, text, href) {
  find(".problem", form).hidden = !text;
  find(".problem span", form).textContent = text;
  Object.assign(find(".problem a", form), { href, hidden: !href });
}

async function submit(form) {
  const { event_id: eventId, if_visit: visit, default_key: defaultKey } = form.elements;
  // Each stays the same until an answer comes, so sending again after a lost reply is harmless.
  if (eventId) eventId.value = `debugger-${formId}-${visit.value}`;
  if (defaultKey) defaultKey.value = `debugger-${formId}`;
  showProblem(form, "");
  try {
    const reply = await callApi(form.dataset, bodyOf(form));
    formId = newId();
    if (reply.warning) return showProblem(form, reply.warning, reply.id && filled(form.dataset.then, reply));
    finish(form.dataset, { ...Object.fromEntries(new FormData(form)), ...reply });
    form.closest("dialog").close();
    form.reset();
  } catch (error) {
    showProblem(form, error.message);
  }
}

addEventListener("submit", (event) => {
  if (!event.target.dataset.call) return;
  event.preventDefault();
  exclusively(() => submit(event.target));
});

onClick("[data-open]", (button, event) => {
  if (event.detail > 1) return;
  const dialog = document.getElementById(button.dataset.open);
  showProblem(find("form", dialog), "");
  dialog.showModal();
});
onClick("[data-fill]", (button) => (find("[data-filled]").value = button.dataset.fill));
onClick("[data-close]", (button) => button.closest("dialog").close());

// A dialog was left as it stood while it was open.
addEventListener("close", ({ target }) => target.id === "confirm" || refresh(), true);

addEventListener("DOMContentLoaded", () => {
  toast(sessionStorage.getItem("queuety-toast"));
  sessionStorage.removeItem("queuety-toast");
});
