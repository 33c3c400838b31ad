// The files of this folder share one scope, in the order of their names.

const SCRIPT = document.currentScript;
const STANDALONE = !SCRIPT.src;

/** Strings among `children` become text, never markup. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function whenReady(run) {
  if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", run);
  else queueMicrotask(run);
}

/** Handles an event on each element that matches, now or later. */
function delegate(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  });
}

/** Calls that come while `work` runs lead to one more run. */
function coalesced(work) {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work();
      }
    } finally {
      isRunning = false;
    }
  };
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const announce = (name, detail) => document.dispatchEvent(new CustomEvent(name, { detail }));
