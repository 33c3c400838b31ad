"""Write a result with its notes and its skipped files, as a page or as a picture."""

from collections.abc import Sequence
from typing import Any, BinaryIO

from torchrl_obs.profile.report import Report
from torchrl_obs.profile.views import Result
from torchrl_obs.web.figures import Figure

_MAX_NOTES = 12


def write_page(
    file: BinaryIO,
    template: str,
    heading: str,
    result: Result | Report,
    notes: list[str],
    values: dict[str, Any],
) -> None:
    from torchrl_obs.web.render import render_standalone

    frame = {"heading": heading, "folder": result.root.name, "problems": result.problems}
    page = render_standalone(f"profile/{template}.html", frame | {"notes": notes} | values)
    file.write(page.encode())


def write_picture(
    file: BinaryIO, heading: str, result: Result, notes: list[str], figures: Sequence[Figure]
) -> None:
    from torchrl_obs.web.figures.png import to_png

    lines = [*notes[:_MAX_NOTES], *(f"Skipped {problem}" for problem in result.problems)]
    file.write(to_png(figures, f"{heading}: {result.root.name}", lines))
