// The kinds of figure that have labelled rows. Their y is in pixels from the first row's top.

const CURVE_HEIGHT = 170;
const TALLEST_FRAME = 560;

/** Rows shrink to fit the frame, down to `least` pixels. Beyond that the frame scrolls. */
const rowHeight = (count, least, most) => clamp(Math.floor(TALLEST_FRAME / count), least, most);

function evenRows(labels, least, most) {
  const height = rowHeight(labels.length, least, most);
  return { labels, height, tops: [...labels.keys(), labels.length].map((row) => row * height) };
}

KINDS.bars = {
  rows: (figure) => evenRows(figure.labels, 5, 24),
  legend: (figure) => (figure.names.length > 1 ? namesLegend(figure) : []),

  extent(figure) {
    const total = (_, at) =>
      figure.names.reduce((sum, _, row) => sum + (rowOf(figure.values, row)[at] || 0), 0);
    return figure.labels.length ? [0, limits([figure.labels.map(total)])?.[1] || 1] : null;
  },

  scene(figure, { rows }) {
    const bars = { left: [], right: [], top: [], bottom: [], fill_color: [] };
    const gap = rows.height * 0.15;
    figure.labels.forEach((_, at) => {
      let left = 0;
      figure.names.forEach((_, place) => {
        const right = left + (rowOf(figure.values, place)[at] || 0);
        append(
          bars,
          left,
          right,
          rows.tops[at] + gap,
          rows.tops[at + 1] - gap,
          colorOf(figure, place),
        );
        left = right;
      });
    });
    return {
      xAxis: { unit: figure.unit, hasGrid: true },
      layers: [layer("Quad", bars, { line_color: null })],
    };
  },

  pick(figure, point, { rows }) {
    const at = Math.floor(point.y / rows.height);
    return at in figure.labels ? { title: figure.labels[at], rows: partsAt(figure, at) } : null;
  },
};

KINDS.lanes = {
  pans: true,
  legend: (figure) => namesLegend(figure).filter((_, place) => place !== figure.numbered),
  extent: (figure) => limits([figure.start, figure.end]),

  rows(figure) {
    const depths = figure.lanes.map(() => 1);
    figure.lane.forEach(
      (lane, at) => (depths[lane] = Math.max(depths[lane], figure.depth[at] + 1)),
    );
    const height = rowHeight(
      depths.reduce((sum, depth) => sum + depth, 0),
      8,
      26,
    );
    const tops = [0];
    for (const depth of depths) tops.push(tops.at(-1) + depth * height + Math.ceil(height / 3));
    return { labels: figure.lanes, height, tops };
  },

  scene(figure, { x: [low, high], y: [bottom, top], width, rows }) {
    const pixel = (high - low) / width;
    const stripes = { top: [], bottom: [] };
    for (let lane = 1; lane < figure.lanes.length; lane += 2) {
      const ends = rows.tops.slice(lane, lane + 2);
      if (ends[1] > top && ends[0] < bottom) append(stripes, ...ends);
    }
    const spans = { left: [], right: [], top: [], bottom: [], fill_color: [] };
    const names = { x: [], y: [], text: [], text_color: [] };
    for (let at = 0; at < figure.start.length; at++) {
      const y = spanTop(figure, rows, at);
      if (figure.end[at] < low || figure.start[at] > high || y > bottom || y + rows.height < top)
        continue;
      const [left, end] = [Math.max(figure.start[at], low), Math.min(figure.end[at], high)];
      const pixels = (end - left) / pixel;
      // A hairline parts neighbours, and no span is too short to see.
      const right = pixels > 4 ? end - pixel : Math.max(end, left + pixel);
      append(spans, left, right, y, y + rows.height - 1, colorOf(figure, figure.name[at]));
      const room = Math.floor((pixels - 8) / 6.6);
      const text = rows.height >= 14 && spanLabel(figure, at, room);
      const isGrey = figure.colors?.[figure.name[at]] < 0;
      if (text)
        append(
          names,
          left + 4 * pixel,
          y + rows.height / 2,
          text,
          isGrey ? theme().text : theme().card,
        );
    }
    return {
      xAxis: { unit: "s", isClock: true, hasGrid: true },
      layers: [
        layer("Quad", stripes, {
          left: -1e9,
          right: 1e12,
          fill_color: theme().sunken,
          fill_alpha: 0.6,
          line_color: null,
        }),
        layer("Quad", spans, { line_color: null }),
        layer("Text", names, { ...SMALL_TEXT, text_baseline: "middle" }),
      ],
    };
  },

  pick(figure, point, { x: [low, high], width, rows }) {
    let [found, least] = [-1, (3 * (high - low)) / width];
    for (let at = 0; at < figure.start.length; at++) {
      const below = point.y - spanTop(figure, rows, at);
      const distance = Math.max(figure.start[at] - point.x, point.x - figure.end[at], 0);
      if (below >= 0 && below < rows.height && distance <= least) [found, least] = [at, distance];
    }
    if (found < 0) return null;
    const [start, step] = [figure.start[found], figure.step?.[found]];
    const hasStep = Number.isFinite(step) && step >= 0;
    return {
      target: hasStep ? step : undefined,
      title: figure.names[figure.name[found]],
      rows: [
        ["took", valueText(figure.end[found] - start, "s")],
        ["began at", start < 120 ? valueText(start, "s") : clockText(start, 0.001)],
        ...(hasStep ? [["step", digitsText(step, 1)]] : []),
        ["lane", figure.lanes[figure.lane[found]]],
      ],
    };
  },
};

const SMALL_TEXT = { text_font: "system-ui", text_font_size: "11px" };

/** In at most `room` characters. A number is never cut. */
function spanLabel(figure, at, room) {
  const name = room > 0 && figure.names[figure.name[at]].replace(/\s/g, " ");
  if (name && figure.name[at] === figure.numbered) {
    return [`${name} ${figure.step[at]}`, `${figure.step[at]}`].find((text) => text.length <= room);
  }
  return room > 2 && (name.length > room ? `${name.slice(0, room - 1)}…` : name);
}

function spanTop(figure, rows, at) {
  return rows.tops[figure.lane[at]] + Math.ceil(rows.height / 6) + figure.depth[at] * rows.height;
}
