// The kinds of figure that have a y axis. A kind may have:
//   extent(figure): its range along x, or null if there is nothing to draw
//   scene(figure, frame): its y range, axes and layers, for the x range and size of the frame
//   pick(figure, point, scene): what is under the pointer
//   legend(figure), rows(figure): names with their colours, and labelled rows in place of a y axis

const KINDS = {};

const colorOf = (figure, place) => paletteColor(figure.colors?.[place] ?? place);
const namesLegend = (figure) => figure.names.map((name, place) => [name, colorOf(figure, place)]);
const curveColor = (curve, place) => paletteColor(curve.color ?? place);
const xText = (figure, x) => `${figure.x_label || "x"} ${digitsText(x, 7)}`;
const countsSteps = (figure) => Boolean(figure.axis?.startsWith("steps"));
const plainXAxis = (figure) => ({ isWhole: countsSteps(figure) });

// Beyond it and its inverse, the arithmetic of an axis overflows.
const LARGEST = 1e305;

function padded(range, isLog) {
  const [low, high] = range.map((end) => clamp(end, isLog ? 1 / LARGEST : -LARGEST, LARGEST));
  if (isLog) {
    const powers = padded([Math.log10(low), Math.log10(high)]);
    return powers.map((power) => 10 ** clamp(power, -307, 307));
  }
  if (Math.max(-low, high) < 1 / LARGEST) return padded([0, 1]);
  const isFlat = high - low <= Math.abs(high) * 1e-9;
  const margin = isFlat ? Math.abs(high) * 0.1 : (high - low) * 0.07;
  return [low - margin, high + margin];
}

/** Room above the curves for the labels of marks, which would otherwise hide a peak. */
function withHeadroom([low, high], isLog, { marks }, { x, height }) {
  const rows = Math.min(3, marks.filter((mark) => mark.x >= x[0] && mark.x <= x[1]).length);
  const growth = height / (height - rows * LABEL_HEIGHT);
  const top = isLog ? low * (high / low) ** growth : low + (high - low) * growth;
  return [low, rows && Number.isFinite(top) ? top : high];
}

/** The line, and with smoothing the smooth line too, in the x range. */
function tracesOf(figure, curve, range) {
  const cut = (x, ...ys) => [x, ...ys].map((values) => values.subarray(...placesIn(x, range)));
  const [x, y] = cut(curve.x, curve.y);
  const traces = { x, y, band: curve.band_x && cut(curve.band_x, curve.low, curve.high) };
  if (figure.stepped) {
    traces.x = Float64Array.from([...x].flatMap((value) => [value, value]).slice(1));
    traces.y = Float64Array.from([...y].flatMap((value) => [value, value]).slice(0, -1));
  } else if (smoothing() && x.length > 2) {
    const [at, means] = curve.mean_x ? cut(curve.mean_x, curve.mean_y) : [x, y];
    const reach = Math.ceil((smoothing() / 100) ** 2 * 0.1 * at.length);
    traces.smooth = [at, movingMean(means, reach)];
    traces.band &&= traces.band.map((values, place) =>
      place ? movingMean(values, reach) : values,
    );
  } else if (curve.mean_x) {
    // The extremes of a long, noisy curve fill a block, in which only the means show the trend.
    traces.smooth = cut(curve.mean_x, curve.mean_y);
  }
  return traces;
}

KINDS.lines = {
  extent: (figure) => limits(figure.curves.flatMap((curve) => [curve.x, curve.not_finite ?? []])),

  legend(figure) {
    const names = figure.curves.map((curve, place) => [curve.name, curveColor(curve, place)]);
    const isNamed = names.length > 1 || figure.curves[0]?.color != null;
    const hasNaN = figure.curves.some((curve) => curve.not_finite?.length);
    return [
      ...(isNamed ? names : []),
      ...(hasNaN ? [["NaN or infinite", theme().critical, "✕"]] : []),
    ];
  },

  scene(figure, frame) {
    const all = figure.curves.map((curve) => tracesOf(figure, curve, frame.x));
    const values = all.flatMap(({ y, band }) => [y, ...(band ? band.slice(1) : [])]);
    const drawn = all.flatMap(({ y, smooth }) => [y, smooth?.[1] ?? []]);
    const positive = isLogScale() && limits(drawn, (value) => value > 0);
    const isLog = Boolean(positive);
    const finite = positive || limits(values);
    const range = finite ?? [0, 1];
    const y = padded(figure.stepped && !isLog ? [Math.min(0, range[0]), range[1]] : range, isLog);
    const shown = (ys) => ys.map((value) => clamp(value, ...y));
    const bands = { xs: [], ys: [], fill_color: [] };
    const lines = { xs: [], ys: [], line_color: [], line_alpha: [], line_width: [] };
    const dots = { x: [], y: [], marker: [], size: [], fill_color: [], line_color: [] };
    all.forEach(({ x, y: ys, band, smooth }, place) => {
      const color = curveColor(figure.curves[place], place);
      if (band?.[0].length > 1) {
        const outline = (out, back) => Float64Array.from([...out, ...back.toReversed()]);
        append(bands, outline(band[0], band[0]), shown(outline(band[1], band[2])), color);
      }
      append(lines, x, shown(ys), color, smooth ? 0.25 : 1, x.length > frame.width ? 1 : 1.5);
      if (smooth) append(lines, smooth[0], shown(smooth[1]), color, 1, 2);
      if (x.length * 12 < frame.width && !figure.stepped) {
        shown(ys).forEach((value, at) => append(dots, x[at], value, "circle", 4, color, color));
      }
      const top = isLog ? y[1] * (y[0] / y[1]) ** 0.03 : y[1] - (y[1] - y[0]) * 0.03;
      for (const at of figure.curves[place].not_finite ?? []) {
        append(dots, at, top, "x", 9, color, all.length > 1 ? color : theme().critical);
      }
    });
    const isCut = isLogScale() && limits(drawn)?.[0] <= 0;
    return {
      y: withHeadroom(y, isLog, figure, frame),
      xAxis: plainXAxis(figure),
      yAxis: finite && { unit: figure.unit, isLog, hasGrid: true },
      remark: !isCut ? "" : isLog ? "values ≤ 0 lie on the axis" : "linear, as all are ≤ 0",
      layers: [
        layer("Patches", bands, { fill_alpha: 0.14, line_color: null }),
        layer("MultiLine", lines, { line_join: "bevel" }),
        layer("Scatter", dots, { line_width: 1.5 }),
      ],
    };
  },

  pick(figure, point, scene) {
    const xs = figure.curves.flatMap((curve) => [curve.x, curve.not_finite ?? []]);
    const near = xs
      .filter((values) => values.length)
      .map((values) => values[nearest(values, point.x)]);
    let x = near.reduce((a, b) => (Math.abs(a - point.x) <= Math.abs(b - point.x) ? a : b));
    // Of points a few pixels apart, the one nearest in height, so that a spike is easy to hit.
    const reach = (4 * (scene.x[1] - scene.x[0])) / scene.width;
    let least = Infinity;
    for (const curve of figure.curves) {
      for (let at = bisect(curve.x, point.x - reach); curve.x[at] <= point.x + reach; at++) {
        const distance = Math.abs(curve.y[at] - point.y);
        if (distance < least) [least, x] = [distance, curve.x[at]];
      }
    }
    const rows = figure.curves.flatMap((curve, place) => {
      const row = (text) => [[curve.name, text, curveColor(curve, place)]];
      if (curve.not_finite?.includes(x)) return row("not finite");
      if (!(x >= curve.x[0] && x <= curve.x.at(-1))) return [];
      const at = figure.stepped
        ? curve.x.findLastIndex((value) => value <= x)
        : nearest(curve.x, x);
      const elsewhere =
        figure.stepped || curve.x[at] === x ? "" : ` at ${digitsText(curve.x[at], 7)}`;
      return row(valueText(curve.y[at], figure.unit) + elsewhere);
    });
    return { x, target: x, title: xText(figure, x), rows };
  },
};

KINDS.stack = {
  extent: (figure) => limits([figure.x]),
  legend: namesLegend,

  scene(figure, frame) {
    const [first, last] = placesIn(figure.x, frame.x);
    let x = [...figure.x.subarray(first, last)];
    const isSingle = x.length === 1;
    if (isSingle) x = [x[0] - 0.5, x[0] + 0.5];
    const areas = { xs: [], ys: [], fill_color: [] };
    let below = x.map(() => 0);
    figure.names.forEach((_, place) => {
      const row = rowOf(figure.values, place).subarray(first, last);
      const above = below.map((value, at) => value + (row[isSingle ? 0 : at] || 0));
      append(
        areas,
        [...x, ...x.toReversed()],
        [...above, ...below.toReversed()],
        colorOf(figure, place),
      );
      below = above;
    });
    return {
      y: [0, limits([below])?.[1] || 1],
      xAxis: plainXAxis(figure),
      yAxis: { unit: figure.unit },
      layers: [layer("Patches", areas, { fill_alpha: 0.85, line_color: null })],
    };
  },

  pick(figure, point) {
    const at = nearest(figure.x, point.x);
    const x = figure.x[at];
    return { x, target: x, title: xText(figure, x), rows: partsAt(figure, at).reverse() };
  },
};

KINDS.histogram = {
  extent: (figure) => (figure.counts.length ? limits([figure.edges]) : null),

  scene({ edges, counts }) {
    const bars = { left: edges.slice(0, -1), right: edges.slice(1), top: counts };
    return {
      y: [0, (limits([counts])?.[1] || 1) * 1.05],
      xAxis: {},
      yAxis: { isWhole: true, hasGrid: true },
      layers: [
        layer("Quad", bars, { bottom: 0, fill_color: paletteColor(0), line_color: theme().card }),
      ],
    };
  },

  pick({ edges, counts, unit }, point) {
    const at = clamp(bisect(edges, point.x) - 1, 0, counts.length - 1);
    const title = `${valueText(edges[at])} to ${valueText(edges[at + 1])}`;
    return { title, rows: [[unit || "count", valueText(counts[at])]] };
  },
};

/** Adds a row to columns, with the values in the order of their keys. */
function append(columns, ...values) {
  Object.values(columns).forEach((column, place) => column.push(values[place]));
}

function rowOf(values, row) {
  const width = values.shape[1];
  return values.subarray(row * width, (row + 1) * width);
}

/** Each name's part of one column, leaving out those that have none. */
function partsAt(figure, column) {
  return figure.names.flatMap((name, place) => {
    const value = rowOf(figure.values, place)[column];
    return value ? [[name, valueText(value, figure.unit), colorOf(figure, place)]] : [];
  });
}
