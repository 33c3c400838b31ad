"""The page and the picture of ``profile check``, and of ``profile preprocess``."""

from typing import BinaryIO

import numpy as np

from torchrl_obs.profile.registry import view
from torchrl_obs.profile.report import Report
from torchrl_obs.web.figures import Bars
from torchrl_obs.web.profile.writing import write_page


@view("check", ".html")
@view("preprocess", ".html")
def write_html(report: Report, file: BinaryIO) -> None:
    values = {"problems": [], "report": report, "noun": _plural(report)}
    write_page(file, "report", report.heading, report, [], values)


@view("check", ".png")
@view("preprocess", ".png")
def write_png(report: Report, file: BinaryIO) -> None:
    from torchrl_obs.web.figures.png import to_png

    kinds, totals, unsound = zip(*report.kinds(), strict=True)
    counts = Bars(
        title=_plural(report),
        labels=list(kinds),
        names=["sound", "with problems"],
        values=np.array([np.subtract(totals, unsound), unsound]),
        colors=[2, 7],
    )
    notes = list(map(str, report.problems)) or ["No problems."]
    file.write(to_png([counts], f"{report.heading}: {report.root.name}", notes))


def _plural(report: Report) -> str:
    return f"{report.noun.title()}s"
