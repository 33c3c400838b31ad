"""The scripts and styles of every page."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_STATIC = Path(__file__).with_name("static")


class Asset(NamedTuple):
    """``digest`` goes into its address, so that a browser may keep it for good."""

    text: str
    media_type: str
    digest: str


@cache
def assets() -> dict[str, Asset]:
    """By file name. Each of ours is a folder's files, joined in the order of their names."""
    spec = find_spec("bokeh")  # Importing it would take longer than writing a report.
    assert spec
    assert spec.origin
    bokeh = Path(spec.origin).parent / "server/static/js/bokeh.min.js"
    texts = {
        "bokeh.js": bokeh.read_text("utf-8"),
        "app.js": f'(() => {{\n"use strict";\n{_joined("js")}}})();\n',
        "app.css": _joined("css"),
    }
    return {
        name: Asset(
            text,
            "text/css" if name.endswith(".css") else "text/javascript",
            hashlib.sha256(text.encode()).hexdigest()[:12],
        )
        for name, text in texts.items()
    }


def _joined(kind: str) -> str:
    return "\n".join(path.read_text("utf-8") for path in sorted(_STATIC.glob(f"{kind}/*.{kind}")))
