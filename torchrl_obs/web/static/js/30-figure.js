// One figure on the page: its title and legend as text, around its canvas.

const ARRAYS = {
  float64: Float64Array,
  float32: Float32Array,
  int32: Int32Array,
  int16: Int16Array,
  uint8: Uint8Array,
};
const Y_AXIS_WIDTH = 58;
const LABEL_HEIGHT = 14;
const MOST_IN_LEGEND = 16;

function parseFigures(text) {
  return JSON.parse(text, (_, value) => {
    if (!value?.dtype) return value;
    const text = atob(value.data);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    return Object.assign(new ARRAYS[value.dtype](bytes.buffer), { shape: value.shape });
  });
}

class FigureView {
  constructor(slot) {
    this.slot = slot;
    this.axisWidth = Y_AXIS_WIDTH;
    this.caption = element("figcaption");
    this.labels = element("div", "row-labels");
    this.overlay = element(
      "div",
      "overlay",
      element("div", "marks"),
      element("div", "cursor"),
      element("div", "brush"),
    );
    this.overlay.tabIndex = 0;
    this.overlay.role = "img";
    this.canvas = new Canvas(element("div", "canvas"));
    this.body = element(
      "div",
      "plot",
      this.labels,
      element("div", "frame", this.canvas.host, this.overlay),
    );
    this.legend = element("div", "legend");
    this.message = element("p", "message");
    this.draw = coalesced(() => this.#draw());
    this.labels.addEventListener("scroll", this.draw);
    slot.append(this.caption, this.message, this.body, this.legend);
    slot.describe = () => describe(this);
    handleGestures(this);
  }

  set(figure) {
    this.figure = figure;
    this.kind = KINDS[figure.kind];
    this.dataExtent = this.kind.extent(figure);
    this.extent = figure.extent ?? this.dataExtent;
    this.rows = this.kind.rows?.(figure);
    this.slot.dataset.kind = figure.kind;
    this.overlay.ariaLabel = figure.title;
    this.overlay.classList.toggle("zooms", Boolean(figure.axis));
    this.labels.hidden = !this.rows;
    if (this.rows) this.labels.replaceChildren(rowLabels(this.rows));
  }

  /** Without a zoom, figures on one axis show all that any of them has. */
  range() {
    const { axis, view } = this.figure;
    return (axis && zoomOf(axis)) || view || this.wholeRange();
  }

  /** The figures on its axis, with itself. */
  sharing() {
    return this.figure.axis ? viewsOn(this.figure.axis) : [this];
  }

  wholeRange() {
    const sharing = this.sharing();
    const [low, high] = limits(sharing.map((view) => view.extent ?? [])) ?? [0, 1];
    const share = this.figure.kind === "lines" || sharing.length > 1 ? 0.01 : 0;
    const margin = low === high ? 1 : (high - low) * share;
    return [low - margin, high + margin];
  }

  async #draw() {
    await loadBokeh();
    const { figure, kind, rows } = this;
    if (!figure || !this.isNear || !this.slot.clientWidth) return;
    this.isDrawn = true;
    const isEmpty = !this.dataExtent && !(figure.axis && zoomOf(figure.axis) && this.extent);
    this.message.hidden = !isEmpty;
    this.body.hidden = this.legend.hidden = isEmpty;
    if (isEmpty) {
      this.message.textContent = figure.empty || "There is nothing to draw.";
      this.scene = undefined;
      this.canvas.clear();
      this.#writeCaption("");
    } else {
      const frame = this.#frame();
      const scene = (this.scene = { ...frame, ...kind.scene(figure, frame) });
      Object.assign(this.overlay.style, {
        left: `${scene.left}px`,
        top: `${TOP_MARGIN}px`,
        width: `${scene.width}px`,
        height: `${scene.height}px`,
      });
      this.body.style.height = `${scene.height + TOP_MARGIN + AXIS_HEIGHT}px`;
      if (rows) this.labels.style.height = `${scene.height}px`;
      this.body.style.setProperty("--drawn", `${this.body.clientWidth}px`);
      this.slot.style.colorScheme = theme().name; // Paper is light, whatever the canvas is.
      const [first, last] = this.dataExtent ?? [Infinity];
      const isBeyond = !this.isStale && (first > scene.x[1] || last < scene.x[0]);
      const hasMore = rows?.tops.at(-1) > scene.height;
      const remark = hasMore ? `scroll the names for all ${rows.labels.length} rows` : scene.remark;
      this.#writeCaption(isBeyond ? "no values in view" : remark);
      this.#writeLegend();
      this.overlay.firstChild.replaceChildren(...markLines(figure.marks, scene));
      const taken = await this.canvas.show(scene);
      // Or the marks and the pointer would be off by as much as the frame has moved.
      if (scene.yAxis && taken > scene.left) {
        this.axisWidth = Math.ceil(taken);
        return void this.draw();
      }
    }
    if (figure === this.figure && !this.isStale) this.slot.dataset.drawn = "";
  }

  #frame() {
    const { rows, labels } = this;
    const left = rows ? 12 : this.axisWidth;
    const width = Math.max(50, this.body.clientWidth - (rows ? labels.offsetWidth : 0) - left - 14);
    if (!rows)
      return { x: this.range(), left, width, height: CURVE_HEIGHT + (width > 560 ? 40 : 0) };
    const height = clamp(rows.tops.at(-1), 20, TALLEST_FRAME);
    return {
      x: this.range(),
      y: [labels.scrollTop + height, labels.scrollTop],
      left,
      width,
      height,
      rows,
    };
  }

  #writeCaption(remark) {
    const { title, unit, note, kind, y_label: yLabel } = this.figure;
    const about = [kind === "heatmap" ? yLabel : SCALES[unit] ? "" : unit, remark]
      .filter(Boolean)
      .join(" · ");
    const heading = element("h3", "", title, about ? element("span", "", about) : "");
    this.caption.replaceChildren(heading, note ? element("p", "", note) : "");
  }

  #writeLegend() {
    const entries = this.kind.legend?.(this.figure) ?? [];
    const shown = entries
      .slice(0, MOST_IN_LEGEND)
      .map(([name, ...look]) => element("span", "", swatch(...look), name));
    const more = entries.length - shown.length;
    this.legend.replaceChildren(
      ...shown,
      more ? `and ${more} more` : "",
      element("span", "x-label", this.figure.x_label),
    );
  }
}

function swatch(color, symbol) {
  if (!color) return "";
  const made = element(
    "i",
    symbol ? "symbol" : color.includes("gradient") ? "ramp" : "",
    symbol ?? "",
  );
  made.style[symbol ? "color" : "background"] = color;
  return made;
}

/** As many labels as fit. A band's name stands beside its rows. */
function rowLabels({ labels, tops, bands = [] }) {
  const column = (className, texts, edges) => {
    const made = element("div", className);
    let free = 0;
    texts.forEach((text, row) => {
      if (edges[row] < free) return;
      const height = Math.max(edges[row + 1] - edges[row], LABEL_HEIGHT);
      const label = made.appendChild(element("div", "", element("span", "", text)));
      label.title = text;
      Object.assign(label.style, { marginTop: `${edges[row] - free}px`, height: `${height}px` });
      free = edges[row] + height;
    });
    return made;
  };
  const bandEdges = [...bands.map(([row]) => tops[row]), tops.at(-1)];
  const names = bands.length
    ? column(
        "bands",
        bands.map(([, name]) => name),
        bandEdges,
      )
    : "";
  const all = element("div", "", names, column("rows", labels, tops));
  all.style.height = `${tops.at(-1)}px`;
  return all;
}

function markLines(marks, { x: [low, high], width }) {
  const inView = marks.filter(({ x }) => x >= low && x <= high).sort((a, b) => a.x - b.x);
  return inView.map(({ x, label, tone }, place) => {
    const share = (x - low) / (high - low);
    const line = element(
      "div",
      `mark ${tone} ${share > 0.6 ? "late" : ""}`,
      element("span", "", label),
    );
    line.style.left = `${share * width}px`;
    line.firstChild.style.top = `${(place % 6) * LABEL_HEIGHT}px`;
    return line;
  });
}

/** What is on screen, as plain data. */
function describe({ figure, scene }) {
  const plain = (_, value) => (ArrayBuffer.isView(value) ? [...value] : value);
  return JSON.parse(
    JSON.stringify(
      { ...figure, range: scene?.x, y_range: scene?.y, is_log: scene?.yAxis?.isLog },
      plain,
    ),
  );
}
