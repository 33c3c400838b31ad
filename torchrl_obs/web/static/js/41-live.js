// Keep the page up to date, and follow forms and links in place.

const POLL_MS = 2000;
const TYPING_MS = 250;
let rendered = readAddress();
let isCutOff = false;
let latestLoad = 0;

/** The answer's text, or null and a word in the header. */
async function ask(address, accept = (response) => response.ok) {
  let problem = "Cannot reach the dashboard. Trying again…";
  try {
    const response = await fetch(address);
    if (accept(response)) return await response.text();
    problem =
      response.status === 401
        ? "Signed out. Reload to sign in."
        : `Not updating: error ${response.status}.`;
  } catch {
    // The header says so.
  }
  isCutOff = true;
  document.getElementById("connection").textContent = problem;
  return null;
}

async function loadPage({ resetsForms = false } = {}) {
  const [load, asked] = [++latestLoad, new URLSearchParams(settings)];
  const text = await ask(
    `?${asked}`,
    (response) => response.status !== 401 && response.status < 500,
  );
  if (text === null || load !== latestLoad) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const focused = document.activeElement;
  morph(document.querySelector("main"), fresh.querySelector("main"));
  if (focused?.isConnected && focused !== document.activeElement)
    focused.focus({ preventScroll: true });
  if (resetsForms) for (const form of document.forms) form.reset();
  document.title = fresh.title;
  [rendered, isCutOff] = [asked, false];
  document.getElementById("connection").textContent = "";
  pin();
  showSettings();
  adoptFigures();
}

/** A page may name what it shows now, so that an update does not slide it away from its reader. */
function pin() {
  for (const [name, value] of new URLSearchParams(
    document.querySelector("[data-pin]")?.dataset.pin,
  )) {
    if (!settings.has(name)) setSetting(name, value);
  }
}

async function poll() {
  const { version } = document.querySelector("main").dataset;
  if (!document.hidden && version !== undefined) {
    const latest = await ask(
      `version?${settings}`,
      (response) => response.ok || response.status === 404,
    );
    // A page that is still being worked out changes with no change to the run.
    const isDue = latest !== version || isCutOff || document.querySelector("[data-reload]");
    if (latest !== null && isDue) await loadPage();
  }
  pollLater();
}

const pollLater = () =>
  setTimeout(poll, document.querySelector("[data-pending]") ? POLL_MS / 5 : POLL_MS);

/** The user may have zoomed or smoothed since a link or a form was written. */
function withCarried(parameters) {
  const setsSteps = parameters.get("steps") !== rendered.get("steps");
  for (const name of setsSteps ? ["smooth", "log"] : ["steps", "smooth", "log"]) {
    if (settings.has(name)) parameters.set(name, settings.get(name));
    else parameters.delete(name);
  }
  return parameters;
}

async function goInPlace(parameters, { replaces = false, resetsForms = false }) {
  writeAddress();
  settings = withCarried(parameters);
  history[replaces ? "replaceState" : "pushState"](null, "", `?${query(settings)}`);
  document.body.ariaBusy = "true";
  await loadPage({ resetsForms });
  document.body.ariaBusy = null;
}

let typingTimer;

function submitInPlace(form, { submitter, isTyping = false } = {}) {
  clearTimeout(typingTimer);
  if (!form.checkValidity()) return;
  const filled = [...new FormData(form, submitter)].filter(([, value]) => value !== "");
  if (rendered.has("steps")) filled.push(["steps", rendered.get("steps")]);
  goInPlace(new URLSearchParams(filled), { replaces: isTyping });
}

if (!STANDALONE) {
  delegate("input", "form[data-auto]", (form, { target }) => {
    const isTyping = target.matches('[type="search"], [type="text"], [type="number"]');
    clearTimeout(typingTimer);
    if (target.form === form)
      typingTimer = setTimeout(() => submitInPlace(form, { isTyping }), isTyping ? TYPING_MS : 0);
  });
  delegate("submit", "form[data-auto]", (form, event) => {
    event.preventDefault();
    submitInPlace(form, event);
  });
  delegate("click", "a[data-inplace]", async (link, event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || link.pathname !== location.pathname)
      return;
    event.preventDefault();
    const target = link.hash.slice(1);
    await goInPlace(new URLSearchParams(link.search), { resetsForms: true });
    document.getElementById(target)?.scrollIntoView();
  });
  // A tab takes the zoomed steps along.
  delegate("click", "a[data-carries-steps]", (link) => {
    const parameters = new URLSearchParams(link.search);
    if (settings.has("steps")) parameters.set("steps", settings.get("steps"));
    else parameters.delete("steps");
    link.search = query(parameters);
  });
  addEventListener("popstate", () => {
    if (String(readAddress()) === String(settings)) return; // Only the part after # differs.
    settings = readAddress();
    loadPage({ resetsForms: true });
    announce("restyle");
  });
  whenReady(pin);
  whenReady(pollLater);
}
