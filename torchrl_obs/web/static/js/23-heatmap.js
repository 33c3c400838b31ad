// A heatmap has either a y axis or labelled rows.

const SHADES = 64;

KINDS.heatmap = {
  extent: (figure) => (limits([figure.values]) ? figure.x_span : null),
  rows: (figure) =>
    figure.rows && {
      ...evenRows(figure.rows, 4, Math.max(22, CURVE_HEIGHT / figure.rows.length)),
      bands: figure.bands,
    },

  legend(figure) {
    const [low, high] = heatLimits(figure).map((value) => valueText(value, figure.unit));
    const ramp = `linear-gradient(90deg, ${heatPalette(figure).join()})`;
    return [
      [low, null],
      [high, ramp],
    ];
  },

  scene(figure, { rows }) {
    const [low, high] = heatLimits(figure);
    const shades = Float32Array.from(figure.values, (value) => (value - low) / (high - low || 1));
    const [x, y] = [figure.x_span, rows ? [0, rows.tops.at(-1)] : figure.y_span];
    const cells = {
      image: [matrix(shades, figure.values.shape)],
      x: [x[0]],
      y: [y[0]],
      dw: [x[1] - x[0]],
      dh: [y[1] - y[0]],
    };
    const borders = { y: figure.bands.map(([row]) => rows.tops[row]).filter(Boolean) };
    return {
      ...(rows ? {} : { y, yAxis: {} }),
      xAxis: { isWhole: true },
      layers: [
        layer("Image", cells, { palette: heatPalette(figure) }),
        layer("HSpan", borders, { line_color: theme().card, line_width: 3 }),
      ],
    };
  },

  pick(figure, point, { rows }) {
    const [height, width] = figure.values.shape;
    const cell = (value, [low, high], count) => {
      const [size, at] = [(high - low) / count, Math.floor(((value - low) / (high - low)) * count)];
      return at >= 0 && at < count
        ? { at, low: low + at * size, high: low + (at + 1) * size }
        : null;
    };
    const column = cell(point.x, figure.x_span, width);
    const row = cell(point.y, rows ? [0, rows.tops.at(-1)] : figure.y_span, height);
    if (!column || !row) return null;
    const [first, last] = [Math.ceil(column.low), Math.ceil(column.high) - 1];
    const x = clamp(Math.round(point.x), first, Math.max(first, last));
    const value = figure.values[row.at * width + column.at];
    const band = figure.bands.findLast(([start]) => start <= row.at);
    const where = rows ? figure.rows[row.at] : `${valueText(row.low)} to ${valueText(row.high)}`;
    return {
      x,
      target: x,
      title: xText(figure, first) + (last > first ? ` to ${digitsText(last, 7)}` : ""),
      rows: [
        ...(band ? [[band[1], ""]] : []),
        [where, Number.isNaN(value) ? "none" : valueText(value, figure.unit)],
      ],
    };
  },
};

function heatLimits(figure) {
  const [low, high] = limits([figure.values]) ?? [0, 1];
  return [Math.min(low, 0), high];
}

/** Small shares are the tails of a distribution, and get more of the range. */
function heatPalette(figure) {
  const stops = theme().heat.map((hex) =>
    [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)),
  );
  return Array.from({ length: SHADES }, (_, shade) => {
    const place = 2 * (shade / (SHADES - 1)) ** (figure.unit === "%" ? 0.6 : 1);
    const from = Math.min(1, Math.floor(place));
    const mix = (value, at) => Math.round(value + (stops[from + 1][at] - value) * (place - from));
    return `rgb(${stops[from].map(mix).join()})`;
  });
}
