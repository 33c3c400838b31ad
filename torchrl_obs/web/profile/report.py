"""The page and the picture of ``profile check``, and of ``profile preprocess``."""

from functools import partial
from typing import BinaryIO

import numpy as np

from torchrl_obs.profile.registry import view
from torchrl_obs.profile.report import Report
from torchrl_obs.web.figures import Bars
from torchrl_obs.web.profile.writing import write_page


def _write_html(heading: str, noun: str, report: Report, file: BinaryIO) -> None:
    values = {"problems": [], "report": report, "noun": noun}
    write_page(file, "report", heading, report, [], values)


def _write_png(heading: str, noun: str, report: Report, file: BinaryIO) -> None:
    from torchrl_obs.web.figures.png import to_png

    kinds, totals, unsound = zip(*report.kinds(), strict=True)
    counts = Bars(
        title=noun,
        labels=list(kinds),
        names=["sound", "with problems"],
        values=np.array([np.subtract(totals, unsound), unsound]),
        colors=[2, 7],
    )
    notes = list(map(str, report.problems)) or ["No problems."]
    file.write(to_png([counts], f"{heading}: {report.root.name}", notes))


for _command, _words in {
    "check": ("Check", "Files"),
    "preprocess": ("Preprocessing", "Captures"),
}.items():
    view(_command, ".html")(partial(_write_html, *_words))
    view(_command, ".png")(partial(_write_png, *_words))
