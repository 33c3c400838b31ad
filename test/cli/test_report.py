import math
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


def record_a_blowup(folder, turns):
    """Two of its rollouts have the same reward, prompt and reply."""
    with Recorder(folder) as rec:
        for step in range(100):
            rec.log_step(step, reward_mean=0.5, kl_mean=0.01 if step < 60 else math.nan)
        rewards = [1, 0, 0, math.nan]
        rec.log_samples(99, [{"reward_total": r, "turns": turns(n)} for n, r in enumerate(rewards)])


def test_evidence_rollouts_have_their_whole_conversation(cli, tmp_path):
    def turns(number):
        call = {"name": "search", "arguments": {"query": f"query-{number}"}}
        middle = [{"role": "tool", "content": f"result-{number}-{n}."} for n in range(30)]
        return [
            {"role": "system", "content": "be-brief"},
            {"role": "user", "content": "why?"},
            {"role": "assistant", "thinking": f"thought-{number}", "tool_calls": [call]},
            *middle,
            {"role": "assistant", "content": "a " * 9000 + "the-middle" + " z" * 9000},
        ]

    record_a_blowup(tmp_path / "run", turns)
    cli("report", tmp_path / "run", "-o", tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text().split('id="finding-')[1]
    assert sorted(re.findall(r"thought-(\d)", text)) == ["0", "1", "2"]
    assert text.count("be-brief") == text.count("the-middle") == text.count("query-") == 3
    assert len(set(re.findall(r"result-\d-\d+", text))) == 90


def test_huge_rollouts_and_names_stay_under_ten_megabytes(cli, tmp_path):
    roles = ["user", "assistant"] * 150
    record_a_blowup(
        tmp_path / "run", lambda _: [{"role": r, "content": "\x01&" * 900} for r in roles]
    )
    long = "<" * 200_000
    with Recorder(tmp_path / "run", join=True) as rec:
        rec.log_step(0, **{f"{start}{n}{long}": 1 for start in ("m", "reward/") for n in range(10)})
        for _ in range(20):
            rec.log_event(long, step=0)
        rec.log_event("checkpoint", step=1, message=long * 5)
    cli("report", tmp_path / "run", "-o", tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 1e7
    assert "more messages left out" in (tmp_path / "r.html").read_text()


def test_on_paper_no_chart_or_list_is_cut_off(cli, tmp_path, page):
    with Recorder(tmp_path / "run", trainer_config={f"key{n}": n for n in range(60)}) as rec:
        rec.log_step(0, reward_mean=1)
    cli("report", tmp_path / "run", "-o", tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    slot = figure_slot(page, "signal:reward_mean")
    page.emulate_media(media="print")
    # In one go, since printing gives a script no time to redraw.
    card, plot = slot.evaluate("""slot => {
        document.querySelector("main").style.width = "600px";
        return [slot, slot.querySelector(".overlay")].map((e) => e.getBoundingClientRect().right);
    }""")
    assert card - 40 < plot < card
    assert page.locator("#config .scrolls").evaluate("e => e.scrollHeight === e.clientHeight")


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
