import random
import re

from browsing import HOSTILE, figure_slot, shown
from playwright.sync_api import expect

from torchrl_obs import Recorder, diagnose
from torchrl_obs.text import printable


def test_a_report_opens_offline_with_findings_charts_timeline_and_rollouts(cli, tmp_path, page):
    run, report = tmp_path / "sick", tmp_path / "sick.html"
    cli("synth", run, "--pathology", "reward_hack_length")
    assert cli("report", run, "-o", report, "--json").json()["output"] == str(report)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    (finding,) = [found for found in diagnose(run) if found.symptom_of is None and found.rollouts]
    expect(page.locator("#findings")).to_contain_text(finding.explanation)
    expect(page.locator("#findings")).to_contain_text(finding.rollouts[0]["completion_text"][:40])
    assert shown(figure_slot(page, "timeline:whole"))["names"]
    reward = figure_slot(page, "signal:reward_mean")
    assert len(shown(reward)["curves"][0]["x"]) == 500
    reward.locator(".overlay").press("+")
    page.wait_for_url(re.compile("#steps="))
    low, high = shown(figure_slot(page, "signal:entropy"))["range"]
    assert 100 < low < high < 400
    assert [address for address in requests if not address.startswith("data:")] == [report.as_uri()]
    assert page.locator('a:not([href^="#"])').count() == 0


def test_hostile_text_stays_text(cli, tmp_path, page):
    text = HOSTILE + "<!--<script>"
    with Recorder(tmp_path / "run", trainer_config={text: text}) as rec:
        with rec.phase(text, 0):
            rec.log_step(0, **{text: 1})
        rec.log_event("note", step=0, message=text)
    cli("report", tmp_path / "run", "-o", tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    for place in ("#config", "#events", "#metrics", '[data-figure="timeline:whole"]'):
        expect(page.locator(place)).to_contain_text(printable(text))
    assert page.locator("img").count() == 0


def test_many_long_metrics_and_a_large_config_stay_under_ten_megabytes(cli, tmp_path):
    generator = random.Random(0)
    config = {f"key{n}": "<" * 5000 for n in range(2000)}
    with Recorder(tmp_path / "run", trainer_config=config) as rec:
        for step in range(4500):
            names = ["reward_mean", "kl_mean", "entropy_mean", *(f"m{n}" for n in range(200))]
            rec.log_step(step, **{name: generator.random() for name in names})
            rec.log_event("note", step=step, message="&" * 3000)
    cli("report", tmp_path / "run", "-o", tmp_path / "r.html")
    assert 1e6 < (tmp_path / "r.html").stat().st_size < 1e7


def test_only_an_earlier_report_is_replaced_unasked(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Recorder("my run").close()
    for _ in range(2):
        assert cli("report", "my run").out == "Wrote my-run-report.html\n"
    (mine := tmp_path / "notes.html").write_text("mine")
    assert "--force" in cli("report", "my run", "-o", mine).refusal()
    assert mine.read_text() == "mine"
    assert cli("report", "my run", "-o", mine, "--force").status == 0
    assert "no metrics" in mine.read_text()
    assert "does not exist" in cli("report", "absent").refusal()
