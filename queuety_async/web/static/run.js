// The page of one run: hear of its changes at once, step through its timeline, zoom its diagram.
"use strict";

const HEAR_MS = 150;
const ZOOM_STEP = 1.3;
// A diagram starts no smaller than its text can be read at, and no larger than looks right.
const [LEAST_START_SCALE, MOST_FIT_SCALE] = [0.45, 1.15];
const [LEAST_SCALE, MOST_SCALE] = [0.05, 3];

let source = null;
let hearing = null;
let shownEvent;
let chosenScale = null;

addEventListener("shown", () => {
  listen();
  const { event } = find("main").dataset;
  if (!event) return;
  if (!wanted) find("#scrubber").value = event;
  scaleDiagram();
  if (event === shownEvent) return;
  shownEvent = event;
  reveal(find(".events [aria-current]"), find("#timeline"));
  reveal(find(".node.current:not(.holder)"), find("#diagram"));
  find("#event .body").scrollTop = 0;
});

// Unlike scrollIntoView, this leaves the page itself where it is.
function reveal(element, pane) {
  if (!element) return;
  const inner = element.getBoundingClientRect();
  const outer = pane.getBoundingClientRect();
  const shift = (low, high) =>
    Math.min(0, inner[low] - outer[low] - 40) || Math.max(0, inner[high] - outer[high] + 40);
  pane.scrollBy(shift("left", "right"), shift("top", "bottom"));
}

// The stream only hastens a refresh. A hidden tab lets go of it, since a browser has few
// connections for each host.
function listen() {
  const { stream, newest } = find("main").dataset;
  if (!stream || trouble || document.hidden) return hangUp();
  if (source) return;
  source = new EventSource(`${stream}?detail=events&after=${newest}`);
  for (const kind of ["chunk", "timeline", "end"]) source.addEventListener(kind, hear);
  source.onerror = hangUp;
}

function hangUp() {
  source?.close();
  source = null;
}

function hear() {
  hearing ??= pause(HEAR_MS + 2 * loadMs).then(() => {
    hearing = null;
    if (!refreshIfFree(0) && loading) hear();
  });
}

document.addEventListener("visibilitychange", listen);

// Stepping

function stepBy(distance) {
  const { event, newest } = find("main").dataset;
  const at = Number(new URLSearchParams(location.search).get("at") ?? event) + distance;
  if (at >= 1 && at <= Number(newest)) goTo(`?at=${at}`);
}

onKey(["ArrowLeft", "k"], () => stepBy(-1));
onKey(["ArrowRight", "j"], () => stepBy(1));
onClick("[data-step]", (link) => goTo(link.getAttribute("href")));
addEventListener("input", ({ target }) => target.id === "scrubber" && goTo(`?at=${target.value}`));

// The diagram

function scaleDiagram() {
  const [pane, svg] = [find("#diagram"), find(".diagram")];
  const { width, height } = svg.viewBox.baseVal;
  const fit = Math.min(MOST_FIT_SCALE, (pane.offsetWidth - 1) / width, (pane.offsetHeight - 1) / height);
  const scale = chosenScale === "fit" ? fit : (chosenScale ?? Math.max(fit, LEAST_START_SCALE));
  Object.assign(svg.style, { width: `${width * scale}px`, height: `${height * scale}px` });
  return scale;
}

// The point of the diagram that is at (x, y) on the screen stays there.
function zoom(factor, x, y) {
  const before = find(".diagram").getBoundingClientRect();
  chosenScale = Math.min(MOST_SCALE, Math.max(LEAST_SCALE, scaleDiagram() * factor));
  scaleDiagram();
  const after = find(".diagram").getBoundingClientRect();
  const grown = after.width / before.width;
  find("#diagram").scrollBy(after.x + (x - before.x) * grown - x, after.y + (y - before.y) * grown - y);
}

onClick("[data-zoom]", ({ dataset }) => {
  const { x, y, width, height } = find("#diagram").getBoundingClientRect();
  if (dataset.zoom !== "fit") return zoom(ZOOM_STEP ** (dataset.zoom === "in" ? 1 : -1), x + width / 2, y + height / 2);
  chosenScale = "fit";
  scaleDiagram();
});

// A pinch on a touchpad comes as a wheel with Ctrl.
addEventListener("wheel", (event) => {
  if (!event.ctrlKey || !event.target.closest("#diagram")) return;
  event.preventDefault();
  zoom(ZOOM_STEP ** Math.max(-1, Math.min(1, -event.deltaY / 40)), event.clientX, event.clientY);
}, { passive: false });

addEventListener("pointermove", ({ buttons, pointerType, target, movementX, movementY }) => {
  if (buttons === 1 && pointerType === "mouse") target.closest?.("#diagram")?.scrollBy(-movementX, -movementY);
});

addEventListener("resize", () => find("#diagram") && scaleDiagram());
