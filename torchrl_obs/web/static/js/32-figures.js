// The page's figures. Each is fetched and drawn only when it is on or near the screen.

const views = new Map();
const viewsOn = (axis) => [...views.values()].filter((view) => view.figure?.axis === axis);
const CHARTS_AT_ONCE = 16;

const nearness = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (views.has(target)) views.get(target).isNear = isIntersecting;
    }
    catchUp();
  },
  { rootMargin: "100px" },
);

const widths = new ResizeObserver((entries) => {
  const changed = entries
    .flatMap(({ target }) => views.get(target) ?? [])
    .filter((view) => view.width !== view.slot.clientWidth);
  for (const view of changed) view.width = view.slot.clientWidth;
  redraw(changed);
});

/** Takes in the slots that are new or changed, and lets go of those that are gone. */
function adoptFigures() {
  for (const [slot, view] of views) {
    if (slot.isConnected) continue;
    view.canvas.clear();
    views.delete(slot);
    nearness.unobserve(slot);
    widths.unobserve(slot);
  }
  for (const slot of document.querySelectorAll("[data-figure]")) {
    if (!views.has(slot)) {
      views.set(slot, Object.assign(new FigureView(slot), { width: slot.clientWidth }));
      nearness.observe(slot);
      widths.observe(slot);
    }
    const view = views.get(slot);
    const embedded = slot.querySelector(":scope > script")?.textContent;
    if (!embedded) markStale(view);
    else if (embedded !== view.embedded) receive(view, parseFigures((view.embedded = embedded)));
  }
  if (views.size) loadBokeh();
  catchUp();
}

function markStale(view) {
  view.isStale = view.isWanted = true;
  delete view.slot.dataset.drawn;
}

function receive(view, figure) {
  view.set(figure);
  view.isDrawn = false;
  delete view.slot.dataset.drawn;
  for (const other of view.sharing()) {
    if (other.scene && String(other.scene.x) !== String(other.range())) other.isDrawn = false;
  }
}

function redraw(some) {
  for (const view of some) {
    view.isDrawn = false;
    delete view.slot.dataset.drawn;
  }
  catchUp();
}

const kindOf = (view) => view.slot.dataset.figure.split(":")[0];
const fetchers = new Map();

function catchUp() {
  for (const view of views.values()) {
    if (!view.isNear) continue;
    // A timeline moves at once under the pointer. Curves wait for their detail, and are drawn once.
    if (view.figure && !view.isDrawn && (!view.isStale || view.kind.pans)) view.draw();
    if (!view.isWanted) continue;
    // A request for each kind, so that a slow one holds up no other.
    const kind = kindOf(view);
    if (!fetchers.has(kind))
      fetchers.set(
        kind,
        coalesced(() => fetchCharts(kind)),
      );
    fetchers.get(kind)();
  }
  for (const button of document.querySelectorAll('[data-action="unzoom"]'))
    button.disabled = !zoomedAxes().length;
}

async function fetchCharts(kind) {
  const isDue = (view) => view.isNear && view.isWanted && kindOf(view) === kind;
  const due = [...views.values()].filter(isDue).slice(0, CHARTS_AT_ONCE);
  if (!due.length) return;
  for (const view of due) view.isWanted = false;
  const text = await ask(
    `figures?${[settings, ...due.map((view) => view.slot.dataset.query)].join("&")}`,
  );
  if (text === null) return; // The next update that gets through asks again.
  parseFigures(text).forEach((figure, place) => {
    const view = due[place];
    view.isStale = view.isWanted;
    receive(view, figure);
    view.draw();
  });
  catchUp();
}

const zoomedAxes = () =>
  [...new Set([...views.values()].map((view) => view.figure?.axis))].filter(
    (axis) => axis && zoomOf(axis),
  );

document.addEventListener("zoom", ({ detail: axis }) => {
  const following = [...views.values()].filter((view) => view.figure?.follows === axis);
  const zoomed = [...viewsOn(axis), ...following];
  zoomed.filter((view) => !view.embedded).forEach(markStale);
  redraw(zoomed);
});
document.addEventListener("restyle", () => redraw(views.values()));
// Paper has no screen to be near to, and a file has all its data at hand.
if (STANDALONE) {
  whenReady(() =>
    setTimeout(() => {
      nearness.disconnect();
      for (const view of views.values()) view.isNear = true;
      catchUp();
    }, 500),
  );
}
whenReady(adoptFigures);
