"""Each live run's progress, latest signals and findings, for Prometheus."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily

from torchrl_obs.doctor.findings import SEVERITIES, Report
from torchrl_obs.guard import Guard
from torchrl_obs.run.listing import describe_status
from torchrl_obs.text import printable
from torchrl_obs.web.catalog import Catalog, OpenRun
from torchrl_obs.web.series import signal_series
from torchrl_obs.web.server.failures import explain

MEDIA_TYPE = CONTENT_TYPE_PLAIN_0_0_4
PREFIX = "torchrl_obs_"

# For each gauge, its help and its labels.
GAUGES = {
    "live_runs": ("Runs that are running.", []),
    "readable": ("1 if the run could be read, and otherwise 0.", ["run"]),
    "step": ("The latest training step.", ["run"]),
    "planned_steps": ("The steps that the run was told it would take.", ["run"]),
    "heartbeat_timestamp_seconds": ("When the run last showed that it is alive.", ["run"]),
    "signal": ("A signal's latest value.", ["run", "signal"]),
    "findings": ("The doctor's findings.", ["run", "severity"]),
    "finding_onset_step": ("Where a finding began.", ["run", "signature", "severity"]),
    "finding_end_step": ("Where it ended, if it has.", ["run", "signature", "severity"]),
}

# A gauge, its value, and its labels after the run.
_Reading = tuple[str, float | None, list[str]]


class _Scrape:
    def __init__(self) -> None:
        self.gauges = {
            name: GaugeMetricFamily(PREFIX + name, text, labels=labels)
            for name, (text, labels) in GAUGES.items()
        }

    def collect(self) -> list[GaugeMetricFamily]:
        return list(self.gauges.values())


def exposition(catalog: Catalog, guard: Guard) -> bytes:
    """One run that cannot be read does not fail the scrape."""
    scrape, runs = _Scrape(), catalog.running()
    scrape.gauges["live_runs"].add_metric([], len(runs))
    for run in runs:
        try:
            readings = [*_of_run(run), ("readable", 1, [])]
        except Exception as error:  # noqa: BLE001
            explain(error, f"the metrics of {run.name}", guard)
            readings = [("readable", 0, [])]
        for gauge, value, labels in readings:
            if value is not None:
                scrape.gauges[gauge].add_metric([printable(run.name), *labels], value)
    return generate_latest(scrape)


def _of_run(run: OpenRun) -> Iterator[_Reading]:
    status = describe_status(run.run.attempts())
    yield "step", status["step"], []
    yield "planned_steps", status["total_steps"], []
    yield "heartbeat_timestamp_seconds", status["updated"], []
    for signal, series in signal_series(run).items():
        if len(series.values):
            yield "signal", float(series.values[-1]), [signal]
    if report := run.report():  # Until then, a count of 0 would say that all is well.
        yield from _of_report(report)


def _of_report(report: Report) -> Iterator[_Reading]:
    counts = Counter(finding.severity for finding in report.findings)
    for severity in SEVERITIES:
        yield "findings", counts[severity], [severity]
    for finding in report.findings:
        labels = [finding.signature, finding.severity]
        yield "finding_onset_step", finding.onset_step, labels
        yield "finding_end_step", finding.end_step, labels
