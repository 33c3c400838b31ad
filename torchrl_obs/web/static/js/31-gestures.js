// Hover, click, zoom and pan, by pointer and by key.

const tooltip = element("div", "tooltip");
const DRAG_PIXELS = 5;
// A click waits this long, in case it is the first of two.
const DOUBLE_CLICK_MS = 220;

function handleGestures(view) {
  const { overlay } = view;
  const brush = overlay.querySelector(".brush");
  let press, clickTimer;

  const pointOf = (event) => {
    const { left, top, width, height } = overlay.getBoundingClientRect();
    const across = clamp((event.clientX - left) / width, 0, 1);
    return { across, ...dataPoint(view.scene, across, (event.clientY - top) / height) };
  };

  overlay.addEventListener("pointerdown", (event) => {
    if (event.button || !view.scene) return;
    press = { event, point: pointOf(event), range: view.scene.x, scroll: view.labels.scrollTop };
    overlay.setPointerCapture(event.pointerId);
  });

  overlay.addEventListener("pointermove", (event) => {
    if (!view.scene) return;
    const [dx, dy] = ["clientX", "clientY"].map((side) => press && event[side] - press.event[side]);
    if (press && view.figure.axis && Math.hypot(dx, dy) > DRAG_PIXELS) press.isDrag = true;
    if (!press?.isDrag) return hover(view, pointOf(event), event);
    unhover();
    if (view.kind.pans || press.event.shiftKey) {
      view.labels.scrollTop = press.scroll - dy;
      moveTo(view, press.range, -dx / view.scene.width, 1);
    } else {
      const ends = [press.point.across, pointOf(event).across];
      press.isBrush = true;
      brush.style.left = `${100 * Math.min(...ends)}%`;
      brush.style.width = `${100 * Math.abs(ends[1] - ends[0])}%`;
    }
  });

  overlay.addEventListener("pointerup", (event) => {
    if (press?.isBrush) {
      const [from, to] = [press.point.across, pointOf(event).across];
      if (Math.abs(to - from) * view.scene.width > DRAG_PIXELS)
        moveTo(view, press.range, (from + to - 1) / 2, Math.abs(to - from));
    } else if (press && !press.isDrag) {
      const point = pointOf(event);
      clearTimeout(clickTimer);
      clickTimer = setTimeout(
        () => follow(view, point, event),
        view.figure.axis ? DOUBLE_CLICK_MS : 0,
      );
    }
  });

  overlay.addEventListener("lostpointercapture", () => {
    press = undefined;
    brush.style.width = 0;
  });
  overlay.addEventListener("pointerleave", unhover);

  overlay.addEventListener("dblclick", () => {
    clearTimeout(clickTimer);
    if (view.figure.axis) setZoom(view.figure.axis, null);
  });

  // Over a curve the wheel scrolls the page, unless Ctrl is held, as in a pinch.
  overlay.addEventListener(
    "wheel",
    (event) => {
      if (!view.figure.axis || !(view.kind.pans || event.ctrlKey)) return;
      event.preventDefault();
      unhover();
      const factor = Math.exp(clamp(event.deltaY * (event.deltaMode ? 30 : 1), -300, 300) / 400);
      const shift = (pointOf(event).across - 0.5) * (1 - factor) + event.deltaX / view.scene.width;
      moveTo(view, view.range(), shift, factor);
    },
    { passive: false },
  );

  overlay.addEventListener("keydown", (event) => {
    const move = {
      "+": [0, 0.5],
      "=": [0, 0.5],
      "-": [0, 2],
      ArrowLeft: [-0.2, 1],
      ArrowRight: [0.2, 1],
    }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (move && view.figure.axis) moveTo(view, view.range(), ...move);
    else if (event.key === "Enter")
      follow(view, dataPoint(view.scene, 0.5, view.rows ? 10 / view.scene.height : 0.5), event);
    else return;
    event.preventDefault();
  });
}

function dataPoint({ x, y, yAxis }, across, down) {
  const height = yAxis?.isLog ? y[1] * (y[0] / y[1]) ** down : y[1] + (y[0] - y[1]) * down;
  return { x: x[0] + (x[1] - x[0]) * across, y: height };
}

/** Shifts a range by a share of its width and scales it, within all that there is. */
function moveTo(view, [low, high], shift, factor) {
  const { axis, view: opening } = view.figure;
  const [least, most] = view.wholeRange();
  const narrowest = countsSteps(view.figure) ? 2 : Math.max(1e-6, Math.abs(most) * 1e-11);
  const width = Math.min(Math.max((high - low) * factor, narrowest), most - least);
  const start = clamp((low + high - width) / 2 + shift * (high - low), least, most - width);
  setZoom(axis, width >= most - least && !opening ? null : [start, start + width]);
}

const pickAt = (view, point) =>
  view.dataExtent ? view.kind.pick(view.figure, point, view.scene) : null;
const linkOf = ({ figure }, found) =>
  !STANDALONE &&
  found?.target !== undefined &&
  figure.link?.replace(/\{x\}|%7Bx%7D/, Math.round(found.target));

function follow(view, point, event) {
  const link = linkOf(view, pickAt(view, point));
  if (!link) return;
  writeAddress();
  if (event.ctrlKey || event.metaKey) open(link);
  else location.assign(link);
}

function hover(view, point, { clientX, clientY }) {
  unhover();
  const found = pickAt(view, point);
  view.overlay.classList.toggle("leads", Boolean(linkOf(view, found)));
  if (!found) return;
  for (const other of view.sharing()) {
    const [low, high] = other.scene?.x ?? [];
    const share = (found.x - low) / (high - low);
    if (share >= 0 && share <= 1)
      other.overlay.querySelector(".cursor").style.cssText =
        `display: block; left: ${100 * share}%`;
  }
  const rows = found.rows
    .slice(0, MOST_IN_LEGEND)
    .map(([name, text, color]) =>
      element("div", "", element("span", "", swatch(color), name), element("b", "", text)),
    );
  tooltip.replaceChildren(element("strong", "", found.title), ...rows);
  document.body.append(tooltip);
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const fits = clientX + 16 + width < document.documentElement.clientWidth;
  tooltip.style.left = `${Math.max(0, fits ? clientX + 16 : clientX - 16 - width)}px`;
  tooltip.style.top = `${clamp(clientY + 12, 0, innerHeight - height - 4)}px`;
}

function unhover() {
  tooltip.remove();
  for (const cursor of document.querySelectorAll(".cursor")) cursor.style.display = "";
}
