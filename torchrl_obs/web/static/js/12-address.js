// Zoom, smoothing and scale live in the address, so that it brings back the view.
// A file keeps them after its #, since a browser lets it change nothing else.

const readAddress = () =>
  new URLSearchParams(STANDALONE ? location.hash.slice(1) : location.search);
let settings = readAddress();
let addressTimer;

function setSetting(name, value) {
  if (value) settings.set(name, value);
  else settings.delete(name);
  // Browsers limit how often the address may change.
  addressTimer ??= setTimeout(writeAddress, 100);
}

function writeAddress() {
  clearTimeout(addressTimer);
  addressTimer = undefined;
  history.replaceState(null, "", STANDALONE ? `#${query(settings)}` : `?${query(settings)}`);
}

const query = (parameters) => String(parameters).replaceAll("%7E", "~").replaceAll("%2F", "/");

function zoomOf(axis) {
  const range = settings.get(axis)?.split("~").map(Number);
  return range?.length === 2 && range.every(Number.isFinite) && range[0] < range[1] ? range : null;
}

function setZoom(axis, range) {
  const digits = range && clamp(Math.ceil(3 - Math.log10(range[1] - range[0])), 0, 12);
  setSetting(axis, range?.map((end) => Number(end.toFixed(digits))).join("~"));
  announce("zoom", axis);
}

const smoothing = () => clamp(Number(settings.get("smooth")) || 0, 0, 100);
const isLogScale = () => settings.has("log");
