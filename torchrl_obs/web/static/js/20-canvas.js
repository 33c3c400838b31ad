// All that speaks to BokehJS. A scene is plain data: ranges, axes and layers of glyphs.

let bokehLoading;

// Each plot listens there for good, and so would never be freed. A new width makes a new plot.
visualViewport.addEventListener = () => {};

function loadBokeh() {
  bokehLoading ??= window.Bokeh
    ? Promise.resolve()
    : new Promise((onload, onerror) => {
        const script = Object.assign(element("script"), {
          src: SCRIPT.dataset.bokeh,
          onload,
          onerror,
        });
        document.head.append(script);
      });
  return bokehLoading;
}

const model = (name, values = {}) => new (Bokeh.Models.get(name))(values);
const AXIS_HEIGHT = 24;
const TOP_MARGIN = 6;

/** `columns` become the glyph's properties of those names, and `fixed` holds for all. */
const layer = (glyph, columns, fixed = {}) => ({ glyph, columns, fixed });

class Canvas {
  constructor(host) {
    this.host = host;
  }

  /**
   * Builds a plot where its make-up has changed, and otherwise only swaps its data.
   * Gives the width that the y axis took, which for long numbers is more than the scene's `left`.
   */
  async show(scene) {
    const layers = scene.layers.filter(({ columns }) => Object.values(columns)[0].length);
    const { width, height, left, xAxis, yAxis } = scene;
    const makeUp = JSON.stringify([
      theme().name,
      width,
      height,
      left,
      xAxis,
      yAxis,
      layers.map(({ glyph, columns, fixed }) => [glyph, Object.keys(columns), fixed]),
    ]);
    if (makeUp === this.makeUp) {
      this.plot.x_range.setv({ start: scene.x[0], end: scene.x[1] });
      this.plot.y_range.setv({ start: scene.y[0], end: scene.y[1] });
      this.plot.renderers.forEach((each, place) => (each.data_source.data = layers[place].columns));
    } else {
      const { Document, documents } = Bokeh.require("document");
      const [old, page] = [this.views, new Document({ recompute_timeout: Infinity })];
      documents.pop(); // That list would keep each plot for as long as the page is open.
      this.plot = buildPlot(scene, layers);
      this.makeUp = makeUp;
      page.add_root(this.plot);
      this.views = await Bokeh.embed.add_document_standalone(page, this.host);
      old?.clear();
    }
    const view = this.views.get(this.plot);
    await view.ready;
    return view.frame.bbox.left;
  }

  clear() {
    this.views?.clear();
    this.views = this.makeUp = undefined;
  }
}

function buildPlot(scene, layers) {
  Bokeh.logger.set_level("warn");
  const plot = model("Plot", {
    frame_width: scene.width,
    frame_height: scene.height,
    x_range: model("Range1d", { start: scene.x[0], end: scene.x[1] }),
    y_range: model("Range1d", { start: scene.y[0], end: scene.y[1] }),
    y_scale: model(scene.yAxis?.isLog ? "LogScale" : "LinearScale"),
    renderers: layers.map(buildRenderer),
    min_border_left: scene.left,
    min_border_right: 14,
    min_border_top: TOP_MARGIN,
    min_border_bottom: AXIS_HEIGHT,
    title: null,
    toolbar_location: null,
    background_fill_color: null,
    border_fill_color: null,
    outline_line_color: null,
  });
  addAxis(plot, scene.xAxis, "below", scene.width / 90);
  if (scene.yAxis) addAxis(plot, scene.yAxis, "left", scene.height / 42);
  return plot;
}

function buildRenderer({ glyph, columns, fixed }) {
  const { palette, ...values } = fixed;
  for (const field of Object.keys(columns)) values[field] = { field };
  if (palette) {
    const scale = { palette, low: 0, high: 1, nan_color: "transparent" };
    values.color_mapper = model("LinearColorMapper", scale);
  }
  return model("GlyphRenderer", {
    data_source: model("ColumnDataSource", { data: columns }),
    glyph: model(glyph, values),
    selection_glyph: null,
    nonselection_glyph: null,
    muted_glyph: null,
  });
}

function addAxis(plot, { unit, isLog, isWhole, isClock, hasGrid }, side, count) {
  const ticker = buildTicker({ unit, isLog, isWhole, isClock }, Math.max(2, Math.round(count)));
  const formatter = model("BasicTickFormatter");
  formatter.doFormat = (ticks) =>
    isClock && ticks.at(-1) >= 120
      ? ticks.map((tick) => clockText(tick, ticks[1] - ticks[0] || 1))
      : tickTexts(ticks, unit, isLog);
  const axis = model("LinearAxis", {
    ticker,
    formatter,
    axis_line_color: side === "below" ? theme().line : null,
    major_tick_line_color: side === "below" ? theme().line : null,
    major_tick_in: 0,
    major_tick_out: 3,
    minor_tick_line_color: null,
    major_label_text_color: theme().muted,
    major_label_text_font: "system-ui",
    major_label_text_font_size: "11px",
  });
  plot.add_layout(axis, side);
  if (hasGrid) {
    const lines = { ticker, grid_line_color: theme().line, grid_line_alpha: 0.7 };
    plot.add_layout(model("Grid", { dimension: side === "below" ? 0 : 1, ...lines }));
  }
}

function buildTicker({ unit, isLog, isWhole, isClock }, count) {
  const density = { desired_num_ticks: count, num_minor_ticks: 0 };
  const adaptive = (values) => model("AdaptiveTicker", { ...density, ...values });
  if (isLog) {
    const [ticker, linear] = [adaptive(), adaptive()];
    ticker.get_ticks = (low, high, ...rest) =>
      high < 8 * low
        ? linear.get_ticks(low, high, ...rest)
        : { major: logTicks(low, high, count), minor: [] };
    return ticker;
  }
  if (unit === "B") return adaptive({ base: 2, mantissas: [1], min_interval: 1 });
  if (!isClock) return adaptive({ min_interval: isWhole ? 1 : 0 });
  const tickers = [
    adaptive({ max_interval: 5 }),
    adaptive({ base: 60, mantissas: [1, 2, 5, 10, 15, 30], min_interval: 10, max_interval: 1800 }),
    adaptive({ base: 3600, mantissas: [1, 2, 6, 12, 24, 48, 120, 240], min_interval: 3600 }),
  ];
  return model("CompositeTicker", { ...density, tickers });
}

const matrix = (values, shape) =>
  Bokeh.require("core/util/ndarray").ndarray(values, { dtype: "float32", shape });
