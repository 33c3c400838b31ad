import json
import math
import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families
from serving import serving

from torchrl_obs import Recorder
from torchrl_obs.web.server import prometheus
from torchrl_obs.web.server.listening import LOOPBACK, listen

DOCS = Path(__file__).parents[2] / "docs"
ODD_NAME = 'a "b"\\\n{c}'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """``sick`` has had a NaN loss since step 30."""
    folder = tmp_path_factory.mktemp("runs")
    with Recorder(folder / "finished") as rec:
        rec.log_step(1, reward_mean=1.0)
    with ExitStack() as stack:
        sick = stack.enter_context(Recorder(folder / "sick", total_steps=80))
        for step in range(41):
            sick.log_step(step, reward_mean=step / 100, loss=math.nan if step >= 30 else 1.0)
        sick.log_step(10, eval_reward=0.25)
        stack.enter_context(Recorder(folder / ODD_NAME))
        served = stack.enter_context(serving(folder))
        eventually(lambda: served.get("metrics").text.count("\ntorchrl_obs_findings") == 6)
        yield served


def eventually(ask):
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with suppress(ConnectionError, json.JSONDecodeError):
            if answer := ask():
                return answer
        time.sleep(0.1)
    return pytest.fail("It never came.")


def scrape(server):
    """Each value by its gauge and its labels, which come in the order of their names."""
    return {
        (name.removeprefix(prometheus.PREFIX), *map(labels.get, sorted(labels))): value
        for family in text_string_to_metric_families(server.get("metrics").text)
        for name, labels, value, *_ in family.samples
    }


def test_live_runs_give_their_latest_signals_and_findings(server):
    values = scrape(server)
    assert {key[1] for key in values if key[1:]} == {"sick", ODD_NAME}
    assert values["live_runs",] == 2
    assert (values["step", "sick"], values["planned_steps", "sick"]) == (40, 80)
    assert values["signal", "sick", "reward_mean"] == 0.4
    assert values["signal", "sick", "eval_reward"] == 0.25
    assert math.isnan(values["signal", "sick", "loss"])
    assert values["findings", "sick", "critical"] == 1
    assert values["finding_onset_step", "sick", "critical", "grad_pathology"] == 30
    assert values["findings", ODD_NAME, "critical"] == 0
    assert ("step", ODD_NAME) not in values


def test_a_run_that_cannot_be_read_spoils_no_other(server, monkeypatch):
    monkeypatch.setattr(prometheus, "signal_series", lambda run: {ODD_NAME: {}}[run.name])
    values = scrape(server)
    assert (values["readable", "sick"], values["readable", ODD_NAME]) == (0, 1)
    assert ("step", "sick") not in values


def test_scrapes_follow_a_run_to_its_end(tmp_path, serve):
    server = serve(tmp_path)
    with Recorder(tmp_path / "a") as rec:
        for step in (1, 2):
            rec.log_step(step, kl=step)
            eventually(lambda step=step: scrape(server).get(("signal", "a", "kl")) == step)
    eventually(lambda: scrape(server) == {("live_runs",): 0})


def test_the_docs_list_every_metric():
    listed = re.findall(r"^\| `torchrl_obs_(\w+)`", (DOCS / "serving.md").read_text(), re.M)
    assert listed == list(prometheus.GAUGES)


@pytest.fixture
def real_prometheus(server, tmp_path):
    """A function that asks its API. It has the docs' config and rule, but for the port and pace."""
    if not (program := shutil.which("prometheus")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no prometheus on PATH")
    config, rules = re.findall(r"```yaml\n(.*?)```", (DOCS / "serving.md").read_text(), re.S)
    config = config.replace(":8720", f":{server.port}").replace("15s", "1s")
    config += "rule_files: [rules.yml]\nglobal: {evaluation_interval: 1s}\n"
    files = {"prometheus.yml": config, "rules.yml": rules, "torchrl-obs.token": f"{server.token}\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with listen(LOOPBACK, 0) as free:
        api = server._replace(port=free.getsockname()[1])
    command = [program, "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command.append(f"--web.listen-address={LOOPBACK}:{api.port}")
    with subprocess.Popen(command, cwd=tmp_path) as process:
        yield lambda path, **query: api.request(f"api/v1/{path}?{urlencode(query)}").json()["data"]
        process.kill()


def test_prometheus_scrapes_alerts_and_answers_grafanas_queries(real_prometheus):
    def values(expression):
        found = real_prometheus("query", query=expression)["result"]
        return [float(series["value"][1]) for series in found]

    eventually(lambda: values("count_over_time(torchrl_obs_step[1m]) > 1"))
    assert values("up") == [1]
    (alert,) = eventually(lambda: real_prometheus("alerts")["alerts"])
    assert alert["annotations"] == {"summary": "sick has grad_pathology from step 30"}

    grafana = json.loads((DOCS / "grafana.json").read_text())
    shown = {
        panel["title"]: values(
            target["expr"].replace("$run", ".*").replace("$signal", "reward_mean")
        )
        for panel in grafana["panels"]
        for target in panel["targets"]
    }
    assert shown == {
        "Live runs": [2],
        "Critical findings": [1],
        "Warnings": [0],
        "Progress": [0.5],
        "Findings": [30],
        "Step": [40],
        "Steps an hour": [0],
        "$signal": [0.4],
    }
    choices = {
        label: real_prometheus(f"label/{label}/values", **{"match[]": metric})
        for metric, label in re.findall(r"label_values\((\w+), (\w+)\)", json.dumps(grafana))
    }
    assert choices == {"run": ["sick"], "signal": ["eval_reward", "loss", "reward_mean"]}
