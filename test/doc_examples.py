"""The examples in the README and the docs that Sphinx does not run."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The tutorial's commands depend on each other, and have a test of their own.
PAGES = ["README.md", *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md")))]
PAGES.remove("docs/tutorial.md")


def blocks(page, *languages):
    pattern = rf"^```(?:{'|'.join(languages)})\n(.*?)^```"
    return re.findall(pattern, (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def commands(page, program):
    """The arguments of each call of ``program``, up to a pipe or a redirection."""
    text = "".join(blocks(page, "sh", "bash", "console")).replace("\\\n", "")
    start = r"^(?:\$ )?(?:\w+=(?:\$\(.*?\)|\S+) )*(?:\.venv/bin/)?"
    lines = re.findall(rf"{start}{re.escape(program)} (.*)", text, re.MULTILINE)
    return [
        list(takewhile(lambda word: word not in ("|", "<", ">"), shlex.split(line, comments=True)))
        for line in lines
    ]
