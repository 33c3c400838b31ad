// Buttons, settings and keys.

const ACTIONS = {
  theme: switchTheme,
  keys: () => document.getElementById("keys").showModal(),
  unzoom: () => zoomedAxes().forEach((axis) => setZoom(axis, null)),
};
const KEYS = { t: ACTIONS.theme, "?": ACTIONS.keys, 0: ACTIONS.unzoom };

function showSettings() {
  for (const input of document.querySelectorAll('[data-setting="smooth"]'))
    input.value = smoothing();
  for (const input of document.querySelectorAll('[data-setting="log"]'))
    input.checked = isLogScale();
}

delegate("click", "[data-action]", (button) => ACTIONS[button.dataset.action]());

delegate("input", "[data-setting]", (input) => {
  setSetting(
    input.dataset.setting,
    Number(input.type === "checkbox" ? input.checked : input.value),
  );
  announce("restyle");
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  if (event.target.matches('select, textarea, input:not([type="checkbox"], [type="range"])')) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const bound = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (bound?.matches("input")) bound.focus();
  else if (bound) bound.click();
  else if (Object.hasOwn(KEYS, event.key)) KEYS[event.key]();
  else return;
  event.preventDefault();
});

whenReady(showSettings);
