"""The timeline, a step's part of it, and its profile, in a real browser."""

import re
import shutil
import threading
import time

import pytest
import torch
from browsing import HOSTILE, figure_slot, shown
from playwright.sync_api import expect
from spans import log_span, log_steps

from torchrl_obs import PostTrainingLogger, Recorder
from torchrl_obs.text import printable
from torchrl_obs.web.pages import profile, timeline
from torchrl_obs.web.pages.timeline import MOST_SPANS

LANES, STEPS, SLOW = "timeline:", 4000, 1234


@pytest.fixture(autouse=True)
def _patient_pages(monkeypatch):
    monkeypatch.setattr(timeline, "PATIENCE_S", 60)


def train(run_dir, **options):
    with PostTrainingLogger(run_dir=run_dir, **options) as obs:
        for step in range(1, 5):
            with obs.phase("generate", step):
                torch.ones(8, 8) @ torch.ones(8, 8)
            obs.log_training_step(0.5, step)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with Recorder(folder / "long") as rec:
        log_steps(rec, range(SLOW))
        log_span(rec, SLOW, "checkpoint", 10 * SLOW, 10 * SLOW + 9)
        log_steps(rec, range(SLOW + 1, STEPS))
    with Recorder(folder / "bare") as rec:
        rec.log_step(1, reward_mean=0.5)
    train(folder / "profiled", profile_steps=[2, 3])
    return folder


def place(slot, across, down=0.5):
    box = slot.locator(".overlay").bounding_box()
    return box["x"] + box["width"] * across, box["y"] + box["height"] * down


def settled(page, before):
    """The lanes, once they show another range."""
    page.wait_for_url(lambda address: address != before)
    return shown(figure_slot(page, LANES))


def test_scroll_zooms_drag_pans_and_a_click_opens_the_step(runs, serve, page):
    page.goto(serve(runs).url("timeline?run=long"))
    slot = figure_slot(page, LANES)
    assert shown(slot)["range"] == [39950, 39999]

    address = page.url
    page.mouse.move(*place(slot, 0.5))
    page.mouse.wheel(0, -300)
    low, high = settled(page, address)["range"]
    assert 39950 < low < high < 39999

    address = page.url
    page.mouse.move(*place(slot, 0.05))
    page.mouse.down()
    page.mouse.move(*place(slot, 0.95))
    page.mouse.up()
    panned = settled(page, address)
    width = high - low
    assert panned["range"] == pytest.approx([low - 0.9 * width, high - 0.9 * width], abs=0.2)
    assert min(panned["start"]) < panned["range"][0]

    page.mouse.click(*place(slot, (39951 - panned["range"][0]) / width, 0.5))
    page.wait_for_url(re.compile(r"step\?run=long&step=3995"))
    own = shown(figure_slot(page, "step_lanes:3995"))
    spans = sorted(zip(own["start"], own["end"], own["depth"], strict=True))
    assert (own["range"], spans) == ([0, 10], [(0, 6, 0), (3, 5, 1), (6, 9, 0)])


def test_the_whole_run_keeps_its_one_slow_span_and_leads_to_it(runs, serve, page):
    page.goto(serve(runs).url("timeline?run=long"))
    page.get_by_role("link", name="Whole run").click()
    page.wait_for_url(re.compile("time="))
    whole = shown(figure_slot(page, LANES))
    assert whole["range"] == [0, 39999]
    assert len(whole["start"]) < MOST_SPANS < 3 * STEPS
    slow = whole["names"].index("checkpoint")
    assert whole["step"][whole["name"].index(slow)] == SLOW

    shares = shown(figure_slot(page, "phase_shares:trainer"))
    colors = dict(zip(shares["names"], shares["colors"], strict=True))
    assert colors.pop("outside any phase") == -1
    assert len(set(colors.values())) == 4
    for name in "generate", "reward", "checkpoint":
        assert whole["colors"][whole["names"].index(name)] == colors[name]

    page.get_by_role("link", name=f"step {SLOW}").click()
    page.wait_for_url(re.compile(f"at={SLOW}"))
    assert shown(figure_slot(page, LANES))["range"] == [12330, 12360]
    page.get_by_label("Step", exact=True).fill("99999")
    page.keyboard.press("Enter")
    expect(page.locator(".notice")).to_contain_text("The nearest that has is 3999")


def test_the_lanes_show_the_steps_that_the_curves_are_zoomed_to(runs, serve, page):
    page.goto(serve(runs).url("timeline?run=long&steps=100~200"))
    assert shown(figure_slot(page, LANES))["range"] == [1000, 2010]
    figure_slot(page, "phase_shares:trainer").locator(".overlay").press("+")
    assert shown(figure_slot(page, LANES))["range"] == [1250, 1760]


def test_a_live_run_is_followed_until_it_is_zoomed(tmp_path, serve, page):
    with Recorder(tmp_path / "live") as rec:
        log_steps(rec, range(10))
        page.goto(serve(tmp_path).url("timeline?run=live"))
        slot, count = figure_slot(page, LANES), page.locator(".phase-table td.num").first
        log_steps(rec, [10])
        expect(count).to_have_text("11", timeout=20_000)
        page.wait_for_function("s => s.describe().range[1] == 109", arg=slot.element_handle())

        address = page.url
        page.mouse.move(*place(slot, 0.5))
        page.mouse.wheel(0, -300)
        zoom = settled(page, address)["range"]
        log_steps(rec, [11])
        page.wait_for_function("s => s.describe().extent[1] == 119", arg=slot.element_handle())
        assert shown(figure_slot(page, LANES))["range"] == zoom


def test_hostile_names_are_text_and_fit_a_phone(tmp_path, serve, page):
    with PostTrainingLogger(run_dir=tmp_path / "run", profile_steps=[0]) as obs:
        with obs.phase(HOSTILE), obs.phase("x" * 5000):
            obs.log_metrics({"reward_mean": 1})
        with Recorder(tmp_path / "run", join=True) as rec:
            log_span(rec, 0, HOSTILE, 0, 1, thread=HOSTILE)
    page.set_viewport_size({"width": 390, "height": 800})
    served = serve(tmp_path)
    for address, key in ("timeline?run=run", LANES), ("step?run=run&step=0", "step_lanes:0"):
        page.goto(served.url(address))
        figure_slot(page, key)
        expect(page.locator(".phase-table").first).to_contain_text(printable(HOSTILE))
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator("main img").count() == 0
    assert "<img" not in served.get("profile?run=run&step=0").text


def test_a_step_leads_to_its_profile(runs, serve, page):
    page.goto(serve(runs).url("step?run=profiled&step=2"))
    page.get_by_role("link", name="Open the profile").click()
    assert "generate" in shown(figure_slot(page, "Timeline"))["names"]
    expect(page.locator("#operators")).to_contain_text("aten::mm")
    page.keyboard.press("]")
    expect(page.locator("#profile-heading")).to_contain_text("Profile of step 3")


def test_no_page_waits_for_a_long_first_read(runs, serve, page, monkeypatch):
    may_read, refreshed = threading.Event(), timeline.Timeline.refreshed
    monkeypatch.setattr(timeline, "PATIENCE_S", 0)
    monkeypatch.setattr(
        timeline.Timeline, "refreshed", lambda t: may_read.wait(60) and refreshed(t)
    )
    served = serve(runs)
    assert "Reading the run's phases" in served.get("step?run=profiled&step=2").text
    while "data-pending" in served.get("run?run=profiled").text:  # The doctor's news would reload.
        time.sleep(0.05)
    page.goto(served.url("timeline?run=profiled"))
    expect(page.locator(".empty")).to_contain_text("Reading")
    may_read.set()
    expect(page.locator(".phase-table")).to_be_visible(timeout=20_000)
    assert "generate" in shown(figure_slot(page, LANES))["names"]


def test_what_is_missing_says_how_to_get_it(runs, serve):
    served = serve(runs)
    assert 'with obs.phase("generate"):' in served.get("timeline?run=bare").text
    assert "step-timeline" not in served.get("step?run=bare&step=1").text
    assert "Open the profile" not in served.get("step?run=profiled&step=1").text
    missing = served.get("profile?run=profiled&step=1")
    assert (missing.status_code, "profile_steps=[1]" in missing.text) == (404, True)


@pytest.mark.parametrize("run", ["long", "bare"])
@pytest.mark.parametrize(
    "query", ["", "time=5~5", "time=-1e308~1e308", "time=1e9~2e9", "at=-5", "steps=1e18~1e19"]
)
def test_no_address_breaks_a_chart(run, query, runs, serve):
    charts = ["timeline:", "step_lanes:7", "step_lanes:-9", "phase_shares:trainer", "phase_shares:"]
    asked = "".join(f"&chart={chart}" for chart in charts)
    query += "&" + query.replace("time", "in_step")
    answer = serve(runs).get(f"figures?run={run}&{query}{asked}")
    assert [figure["kind"] for figure in answer.json()] == 3 * ["lanes"] + 2 * ["stack"]


def test_a_profile_is_parsed_again_only_when_it_has_changed(tmp_path, serve, monkeypatch):
    train(tmp_path / "run", profile_steps=[2])
    parsed, parse = [], profile.timeline_page
    monkeypatch.setattr(profile, "timeline_page", lambda path: parsed.append(path) or parse(path))
    served = serve(tmp_path)
    for _ in range(2):
        assert "other-attempt" not in served.get("profile?run=run&step=2").text
    assert len(parsed) == 1
    (tmp_path / "run/profiles/step-2/trainer/prof_rank-1_5.json.gz").write_bytes(b"\x1f\x8b\x08")
    assert "prof_rank-1_5.json.gz" in served.get("profile?run=run&step=2").text


def test_a_profile_of_a_step_that_was_run_again_says_so(tmp_path, serve):
    train(tmp_path / "run", profile_steps=[2])
    train(tmp_path / "run")
    served = serve(tmp_path)
    assert "is from attempt 1" in served.get("profile?run=run&step=2").text
    assert "other-attempt" not in served.get("profile?run=run@1&step=2").text


@pytest.mark.parametrize("link", ["profiles", "profiles/step-2/trainer", "profiles/step-2/*/*"])
def test_a_link_out_of_the_folder_is_not_followed(link, runs, tmp_path, serve):
    shutil.copytree(runs / "profiled", tmp_path / "served/run")
    [path] = (tmp_path / "served/run").glob(link)
    path.symlink_to(path.rename(tmp_path / path.name))
    answer = serve(tmp_path / "served").get("profile?run=run&step=2")
    assert (answer.status_code, "aten::mm" in answer.text) == (404, False)
