"""Real Chromium, which may reach only loopback and files. A console error fails the test."""

import os
import shutil
from urllib.parse import urlsplit

import pytest

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_NO_BROWSER = "no Chromium: install it, or run .venv/bin/playwright install chromium"
# Markup, a script's end, a template, TeX, a direction override and a terminal's escape.
HOSTILE = "</script><img src=x onerror=alert(1)>\"'{{7*7}} $$x$$ \u202e\x1b[2J"


def launch(playwright):
    """The Chromium on PATH, or else Playwright's own. ``None`` if there is neither."""
    path = shutil.which("chromium") or playwright.chromium.executable_path
    if not os.path.exists(path):
        return None
    return playwright.chromium.launch(executable_path=path, args=_QUIET)


# Not for the session: Playwright's event loop would be running in every later test.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)  # Other tests may be keeping the cores busy.
    with sync_playwright() as playwright:
        if (chromium := launch(playwright)) is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(_NO_BROWSER)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A tab. A test that expects an error takes it out of ``page.errors``."""
    context = browser.new_context(viewport={"width": 1366, "height": 850})
    tab = context.new_page()
    tab.errors = errors = []
    tab.on("console", lambda line: line.type == "error" and errors.append(line.text))
    tab.on("pageerror", lambda error: errors.append(str(error)))
    tab.on("dialog", lambda dialog: (errors.append(f"dialog: {dialog.message}"), dialog.dismiss()))
    tab.on("request", lambda sent: _is_local(sent.url) or errors.append(f"request: {sent.url}"))
    yield tab
    found = list(errors)
    context.close()
    assert found == []


def figure_slot(page, key):
    """A figure, once it is drawn. ``key`` is ``KIND:NAME`` for a chart, and otherwise its title."""
    quoted = key.replace("\\", "\\\\").replace('"', '\\"')
    slot = page.locator(f'[data-figure="{quoted}"]').first
    slot.scroll_into_view_if_needed()
    page.locator(f'[data-figure="{quoted}"][data-drawn]').first.wait_for()
    return slot


def shown(slot):
    """The figure that is on screen, with its arrays as lists and its x range as ``range``."""
    return slot.evaluate("slot => slot.describe()")


def _is_local(address):
    parts = urlsplit(address)
    return parts.scheme in ("file", "data", "blob") or parts.hostname == "127.0.0.1"
