// Values and ticks as text, and the arithmetic on series that drawing needs.

const SCALES = {
  "%": [[0.01, "%"]],
  s: [
    [1e-6, " µs"],
    [1e-3, " ms"],
    [1, " s"],
  ],
  B: [
    [1, " B"],
    [2 ** 10, " KiB"],
    [2 ** 20, " MiB"],
    [2 ** 30, " GiB"],
    [2 ** 40, " TiB"],
  ],
};
const LARGE = [
  [1, ""],
  [1e3, "k"],
  [1e6, "M"],
  [1e9, "G"],
];

// By significant digits. Making one takes longer than drawing an axis.
const formats = [];

const scaleFor = (size, scales) => scales.findLast(([factor]) => size >= factor) ?? scales[0];

function digitsText(value, digits) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  if (size >= 1e16 || (size && size < 1e-4))
    return Number(value.toPrecision(digits)).toExponential();
  const whole = size < 1 ? 0 : Math.floor(Math.log10(size)) + 1;
  const kept = Math.max(digits, whole);
  formats[kept] ??= new Intl.NumberFormat("en", { maximumSignificantDigits: kept });
  return formats[kept].format(value || 0);
}

function valueText(value, unit) {
  const [factor, suffix] = SCALES[unit] ? scaleFor(Math.abs(value) || 1, SCALES[unit]) : [1, ""];
  return digitsText(value / factor, 4) + (SCALES[unit] || !unit ? suffix : ` ${unit}`);
}

function tickTexts(ticks, unit, isLog) {
  const largest = Math.max(...ticks.map(Math.abs));
  const isCoarse = ticks.every((tick) => tick % 100 === 0) && largest >= 1e4 && largest < 1e12;
  const scales = SCALES[unit] ?? (isCoarse ? LARGE : LARGE.slice(0, 1));
  return ticks.map((tick) => {
    const [factor, suffix] = scaleFor(isLog ? tick : largest, scales);
    const isZero = !isLog && Math.abs(tick) <= largest * 1e-12;
    return isZero ? "0" : digitsText(tick / factor, 10) + suffix;
  });
}

/** About `count` round values. Bokeh's own leave most of a range of a few decades bare. */
function logTicks(low, high, count) {
  const decades = Math.log10(high) - Math.log10(low);
  const stride = Math.ceil(decades / (count + 1));
  const leading = decades < count / 2 ? [1, 2, 5] : decades < count * 0.8 ? [1, 3] : [1];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power++) {
    if (power % stride === 0) ticks.push(...leading.map((digit) => Number(`${digit}e${power}`)));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

/** Seconds as h:mm:ss, with the decimals that tell times `precision` apart. */
function clockText(seconds, precision) {
  const decimals = clamp(Math.ceil(-Math.log10(precision) - 1e-6), 0, 7);
  const rounded = Number(Math.abs(seconds).toFixed(decimals));
  const two = (text) => (Number(text) < 10 ? `0${text}` : text);
  const rest = two((rounded % 60).toFixed(decimals));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  return `${seconds < 0 ? "-" : ""}${hours}:${two(minutes)}:${rest}`;
}

/** The first place in the rising `values` that is not below `value`. */
function bisect(values, value) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

function nearest(values, value) {
  const after = Math.min(bisect(values, value), values.length - 1);
  return after > 0 && value - values[after - 1] <= values[after] - value ? after - 1 : after;
}

/** The places of the points in `range`, and of one beyond each end. */
const placesIn = (values, [low, high]) => [
  Math.max(0, bisect(values, low + Math.abs(low) * Number.EPSILON + Number.MIN_VALUE) - 1),
  bisect(values, high) + 1,
];

/** The least and the greatest finite value of some arrays, or null. */
function limits(arrays, accept = Number.isFinite) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) {
      if (accept(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  return low <= high ? [low, high] : null;
}

/** A centred mean, which does not lag. Each is summed anew, so one huge value spoils no others. */
function movingMean(values, reach) {
  return Float64Array.from(values, (_, place) => {
    const window = values.subarray(Math.max(0, place - reach), place + reach + 1);
    return window.reduce((sum, value) => sum + value, 0) / window.length;
  });
}
