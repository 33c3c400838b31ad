"""What a watch has to tell, as it comes."""

import sys
from typing import Any

from torchrl_obs.cli.inputs import as_argument
from torchrl_obs.cli.screen import Styled, open_screen, tell
from torchrl_obs.cli.views import cells, findings, prose
from torchrl_obs.doctor.findings import Finding, Report
from torchrl_obs.doctor.outline import describe_run, outlines_of
from torchrl_obs.run.run import Run
from torchrl_obs.run.strict_json import to_json


class Printer:
    note = staticmethod(tell)

    def __init__(self, path: str) -> None:
        self._path, self._screen = path, open_screen()
        self._shown_in_full: set[tuple[str | None, str]] = set()

    def found(self, run: Run, finding: Finding) -> None:
        screen = self._screen
        curves = outlines_of(run, [finding], findings.trend_points(screen.width))
        argument = as_argument(self._path, run)
        way_back = to_json(finding.checkpoint)
        is_known = (finding.symptom_of, way_back) in self._shown_in_full
        findings.print_failure(
            screen, [finding], curves, argument, full=not screen.width, follows_its_cause=is_known
        )
        if not is_known and finding.is_at_least("warning"):
            self._shown_in_full.add((finding.signature, way_back))
        sys.stdout.flush()

    def ended(self, run: Run, report: Report) -> None:
        about = describe_run(run)
        self._screen.line("")
        self._screen.line(Styled(prose.headline(about), "bold"))
        if about["error"]:
            self._screen.fields([cells.ending(about["status"], about["error"])])
        findings.print_verdict(self._screen, report)
        sys.stdout.flush()


class JsonLines:
    note = staticmethod(tell)

    def found(self, run: Run, finding: Finding) -> None:
        self._write({"event": "finding", **finding.to_dict()})

    def ended(self, run: Run, report: Report) -> None:
        not_checked = report.to_dict()["not_checked"]
        self._write({"event": "ended", **describe_run(run), "not_checked": not_checked})

    def _write(self, event: dict[str, Any]) -> None:
        sys.stdout.buffer.write(f"{to_json(event)}\n".encode())
        sys.stdout.flush()
