// Light or dark, and the colours that a canvas cannot take from the style sheet.

const PALETTES = {
  light:
    "#2f62d4 #e8710a #1a9b6c #c93b8f #7a52d1 #0e9bb5 #b08900 #d1413b #5c8a1f #8a5a44 #1d3a7a #8f1d4f #0b5f4a #566274",
  dark: "#6f9dff #ffa04d #43cc98 #f27cc0 #ab8df5 #45c6de #e0bf3f #ff7d75 #96c655 #c49a82 #c3d4ff #ffc4dd #b0f0d6 #97a2b1",
};
const HEAT = { light: ["#eef3fc", "#5f8fe8", "#10276b"], dark: ["#1c2638", "#3f6fd1", "#e3edff"] };
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let resolvedTheme;

function theme() {
  if (resolvedTheme) return resolvedTheme;
  const name = document.documentElement.dataset.theme ?? (prefersDark.matches ? "dark" : "light");
  resolvedTheme = { name, palette: PALETTES[name].split(" "), heat: HEAT[name] };
  const probe = document.body.appendChild(element("span"));
  for (const color of ["text", "card", "sunken", "line", "muted", "info", "warning", "critical"]) {
    probe.style.color = `var(--${color})`;
    resolvedTheme[color] = getComputedStyle(probe).color;
  }
  probe.remove();
  return resolvedTheme;
}

function paletteColor(place) {
  const { palette, name } = theme();
  if (place < 0) return name === "dark" ? "#4a5361" : "#c3c9d2";
  return palette[place % palette.length];
}

function themeChanged() {
  resolvedTheme = undefined;
  announce("restyle");
}

function switchTheme() {
  const name = theme().name === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = name;
  if (!STANDALONE) localStorage.setItem("theme", name);
  themeChanged();
}

if (!STANDALONE && localStorage.getItem("theme")) {
  document.documentElement.dataset.theme = localStorage.getItem("theme");
}
prefersDark.addEventListener("change", themeChanged);
