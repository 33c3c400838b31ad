import math
import re
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import pytest
from browsing import HOSTILE, figure_slot, shown
from playwright.sync_api import expect

from torchrl_obs import Recorder, Run, diagnose
from torchrl_obs.text import printable
from torchrl_obs.web.report import write_report
from torchrl_obs.web.visit import url

STEPS, SPIKE, NAN = 20_000, 12_345, 15_000


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with Recorder(folder / "long", trainer_config={"optim": {"lr": 1e-5}}) as rec:
        for step in range(STEPS):
            rec.log_step(
                step,
                reward_mean=step / STEPS + step % 2 / 10,
                reward_std=0.1,
                entropy_mean=9.0 if step == SPIKE else 1.0,
                kl_mean=math.nan if step == NAN else 0.01,
                **({f"mine/m{n:02}": n for n in range(30)} if step % 1000 == 0 else {}),
            )
        rec.log_event("checkpoint", step=500, message="ckpt-500")
    make = ["synth", folder / "sick", "--pathology", "kl_blowup"]
    program = [sys.executable, "-c", "from torchrl_obs.cli import main; main()"]
    subprocess.run([*program, *make], check=True)
    return folder


def at(slot, x, down=0.5):
    """The place on screen of this x."""
    box, (low, high) = slot.locator(".overlay").bounding_box(), shown(slot)["range"]
    return box["x"] + box["width"] * (x - low) / (high - low), box["y"] + box["height"] * down


def drag(page, slot, start, end):
    start, end = at(slot, start), at(slot, end)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def test_findings_come_first_and_mark_the_charts(runs, serve, page):
    worst = diagnose(runs / "sick")[0]
    page.goto(serve(runs).url("run?run=sick"))
    expect(page.locator("#findings")).to_contain_text(worst.explanation)
    expect(page.locator(".heading").first).to_contain_text("synthetic")
    assert (
        page.locator("#findings").bounding_box()["y"] < page.locator("#signals").bounding_box()["y"]
    )
    chart = figure_slot(page, "signal:kl")
    expect(chart.locator(".mark.critical")).to_contain_text(["kl_blowup"])
    onsets = {found.signature: found.onset_step for found in diagnose(runs / "sick")}
    assert all(onsets[mark["label"]] == mark["x"] for mark in shown(chart)["marks"])
    for key in ("distribution:reward", "distribution:advantage"):
        assert shown(figure_slot(page, key))["kind"] == "heatmap"


def test_a_zoom_fetches_detail_for_all_charts_and_the_address_brings_it_back(runs, serve, page):
    page.goto(serve(runs).url("run?run=long"))
    reward = figure_slot(page, "signal:reward_mean")
    assert len(shown(reward)["curves"][0]["x"]) < STEPS / 10
    drag(page, reward, 4000, 4800)
    page.wait_for_url(re.compile("steps="))
    for _ in ("zoomed", "reloaded"):
        figures = [shown(figure_slot(page, f"signal:{name}")) for name in ("reward_mean", "kl")]
        assert figures[0]["range"] == figures[1]["range"] == pytest.approx([4000, 4800], abs=100)
        low, high = figures[0]["range"]
        assert figures[0]["curves"][0]["x"] == list(range(math.floor(low), math.ceil(high) + 1))
        page.reload()
    figure_slot(page, "signal:reward_mean").locator(".overlay").dblclick()
    assert shown(figure_slot(page, "signal:reward_mean"))["range"][1] >= STEPS - 1


def test_keys_zoom_pan_and_reset(runs, serve, page):
    page.goto(serve(runs).url("run?run=long&steps=1000~2000"))
    figure_slot(page, "signal:kl").locator(".overlay").focus()
    for key, expected in [("+", [1250, 1750]), ("ArrowRight", [1350, 1850]), ("-", [1100, 2100])]:
        page.keyboard.press(key)
        assert shown(figure_slot(page, "signal:kl"))["range"] == expected
    page.keyboard.press("0")
    assert shown(figure_slot(page, "signal:kl"))["range"][0] <= 0


def test_a_spike_and_a_nan_show_and_a_click_opens_the_spike(runs, serve, page):
    page.goto(serve(runs).url("run?run=long"))
    assert shown(figure_slot(page, "signal:kl"))["curves"][0]["not_finite"] == [NAN]
    expect(figure_slot(page, "signal:kl").locator(".legend")).to_contain_text("NaN")
    entropy = figure_slot(page, "signal:entropy")
    page.mouse.move(*at(entropy, SPIKE, down=0.1))
    expect(page.locator(".tooltip")).to_have_text("step 12,345Entropy9 nats")
    page.mouse.click(*at(entropy, SPIKE, down=0.1))
    page.wait_for_url(re.compile(f"step\\?run=long&step={SPIKE}"))


def test_smoothing_scale_and_theme_change_the_picture(runs, serve, page):
    page.goto(serve(runs).url("run?run=long&steps=0~200"))
    pictures = [figure_slot(page, "signal:reward_mean").screenshot()]
    for change in (
        lambda: page.get_by_label("Smoothing").fill("80"),
        page.get_by_label("Log scale").check,
        lambda: page.keyboard.press("t"),
    ):
        change()
        pictures.append(figure_slot(page, "signal:reward_mean").screenshot())
    assert len(set(pictures)) == 4
    page.wait_for_url(re.compile("smooth=80&log=1"))
    page.reload()
    assert shown(figure_slot(page, "signal:reward_mean"))["is_log"]
    expect(page.get_by_label("Smoothing")).to_have_value("80")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_search_finds_other_metrics_and_keeps_the_zoom(runs, serve, page):
    page.goto(serve(runs).url("run?run=long&steps=0~5000"))
    expect(page.locator("#found .figure")).to_have_count(12)
    expect(page.locator("#checkpoints")).to_contain_text("ckpt-500")
    expect(page.locator("#config")).to_contain_text("optim.lr1e-05")
    page.keyboard.press("/")
    page.keyboard.type("MINE 27")
    expect(page.locator("#found .figure")).to_have_count(1)
    found = shown(figure_slot(page, "metric:mine/m27"))
    assert (found["range"], set(found["curves"][0]["y"])) == ([0, 5000], {27})
    assert parse_qs(urlsplit(page.url).query)["metric"] == ["MINE 27"]


def test_a_live_run_updates_in_place(tmp_path, serve, page):
    with Recorder(tmp_path / "live", total_steps=200) as rec:
        page.goto(serve(tmp_path).url("run?run=live"))
        expect(page.locator("#no-metrics")).to_contain_text("No metrics yet")
        page.evaluate("window.isSamePage = true")
        for step in range(50):
            rec.log_step(step, reward_mean=step)
        drag(page, figure_slot(page, "signal:reward_mean"), 10, 20)
        zoom = shown(figure_slot(page, "signal:reward_mean"))["range"]
        page.locator("#checks summary").click()
        page.locator("h1").select_text()
        for step in range(50, 100):
            rec.log_step(step, reward_mean=step, entropy_mean=1)
    expect(page.locator("#status")).to_have_text("finished", timeout=15_000)
    assert page.evaluate("[window.isSamePage, String(getSelection())]") == [True, "live"]
    expect(page.locator("#checks")).to_have_attribute("open", "")
    reward = shown(figure_slot(page, "signal:reward_mean"))
    assert (reward["range"], reward["extent"]) == (zoom, [0, 99])
    assert shown(figure_slot(page, "signal:entropy"))["range"] == zoom


def test_hostile_text_stays_text(tmp_path, serve, page, monkeypatch):
    monkeypatch.setattr("torchrl_obs.recording.recorder._job_url", str)  # As another writer might.
    name = HOSTILE.replace("/", "")
    config, job = {HOSTILE: HOSTILE}, "javascript:alert(1)"
    with Recorder(tmp_path / name, algorithm=HOSTILE, trainer_config=config, job_url=job) as rec:
        for step in range(3):
            rec.log_step(step, **{HOSTILE: step, "reward/<img src=x>": 1})
        rec.log_event(HOSTILE, step=1, message=HOSTILE)
    page.goto(serve(tmp_path).url(url("run", run=name)))
    expect(page.locator("h1")).to_have_text(printable(name))
    chart = page.locator("#found .figure").first
    chart.scroll_into_view_if_needed()
    expect(chart).to_have_attribute("data-drawn", "")
    expect(chart.locator("h3")).to_have_text(printable(HOSTILE))
    assert shown(chart)["curves"][0]["y"] == [0, 1, 2]
    chart.locator(".overlay").hover()
    for place in (".tooltip", "#events", "#config", ".facts"):
        expect(page.locator(place)).to_contain_text(printable(HOSTILE))
    assert page.locator("img, #job").count() == 0


def test_the_job_and_each_attempt_have_a_link(tmp_path, serve, page):
    for reward in (1, 2):
        with Recorder(tmp_path / "a", job_url="https://jobs.example/7") as rec:
            rec.log_step(0, reward_mean=reward)
    page.goto(serve(tmp_path).url("run?run=a"))
    expect(page.locator("#job")).to_have_attribute("href", "https://jobs.example/7")
    assert shown(figure_slot(page, "signal:reward_mean"))["curves"][0]["y"] == [2]
    page.locator("#attempts").get_by_role("link", name="1").click()
    expect(page.locator("h1")).to_have_text("a@1")
    assert shown(figure_slot(page, "signal:reward_mean"))["curves"][0]["y"] == [1]


def test_all_equal_groups_come_from_the_rollouts_where_they_were_not_logged(tmp_path, serve, page):
    with Recorder(tmp_path / "a") as rec:
        rec.log_step(0, reward_mean=0.75)
        rewards = [("x", 1), ("x", 1), ("y", 0), ("y", 1)]
        rec.log_samples(0, [{"group_id": group, "reward_total": r} for group, r in rewards])
    page.goto(serve(tmp_path).url("run?run=a"))
    assert shown(figure_slot(page, "derived:zero_variance_group_frac"))["curves"][0]["y"] == [0.5]


def test_a_phone_needs_no_sideways_scroll(runs, serve, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(serve(runs).url("run?run=sick"))
    figure_slot(page, "signal:kl")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_plots_that_were_replaced_are_freed(tmp_path, serve, page):
    with Recorder(tmp_path / "a") as rec:
        rec.log_step(0, reward_mean=1)
    page.goto(serve(tmp_path).url("run?run=a"))
    for _ in range(2):  # The very first plot stays, in what the engine has compiled.
        figure_slot(page, "signal:reward_mean")
        page.evaluate("window.earlier = [...Bokeh.index].map((view) => new WeakRef(view))")
        page.keyboard.press("t")
    figure_slot(page, "signal:reward_mean")
    page.request_gc()
    assert page.evaluate("earlier.map((view) => Boolean(view.deref()))") == [False, False]


def test_extreme_and_flat_values_get_an_axis_that_fits(tmp_path, serve, page):
    with Recorder(tmp_path / "a") as rec:
        for step in range(3):
            values = {"loss": 1.7e308 * (-1) ** step, "grad_norm": 123_456_700 + step}
            rec.log_step(2**52 + step, truncation_rate=0, step_time=1e300, **values)
    page.goto(serve(tmp_path).url("run?run=a"))
    expect(page.locator("#progress")).to_have_text(f"Step {2**52 + 2:,}")
    expect(page.locator("#latest dd")).to_have_text("1e+300 s")
    assert shown(figure_slot(page, "signal:truncated_frac"))["y_range"] == [-0.07, 1.07]
    low, high = shown(figure_slot(page, "signal:loss"))["y_range"]
    assert 1e300 < high - low < math.inf
    # Long numbers push the frame aside, and what lies over it must follow.
    left = figure_slot(page, "signal:grad_norm").locator(".overlay").evaluate("o => o.offsetLeft")
    frames = page.evaluate("[...Bokeh.index].flatMap((view) => view.frame?.bbox.left ?? [])")
    assert 58 < left == pytest.approx(max(frames), abs=1)


def test_a_log_axis_has_ticks_all_along_and_an_empty_zoom_says_so(tmp_path, serve, page):
    with Recorder(tmp_path / "a") as rec:
        for step, norm in enumerate([0.6, 30]):
            rec.log_step(step, grad_norm=norm)
    served = serve(tmp_path)
    page.goto(served.url("run?run=a&log=1"))
    expect(figure_slot(page, "signal:grad_norm")).not_to_contain_text("no values in view")
    ticks = "[...Bokeh.index][0].axis_views.find((a) => a.dimension).tick_coords.major[1]"
    assert page.evaluate(ticks) == [0.5, 1, 2, 5, 10, 20]
    page.goto(served.url("run?run=a&steps=50~90"))
    expect(figure_slot(page, "signal:grad_norm")).to_contain_text("no values in view")


@pytest.mark.parametrize(
    ("names", "unit"), [(["objective/kl"], "nats per sequence"), (["objective/kl", "kl"], "nats")]
)
def test_a_kl_that_is_summed_over_a_sequence_says_so(tmp_path, serve, names, unit):
    with Recorder(tmp_path / "a") as rec:
        rec.log_step(0, **dict.fromkeys(names, 7.0))
    served = serve(tmp_path)
    assert served.get("figures?run=a&chart=signal:kl").json()[0]["unit"] == unit
    assert f">{unit}</span>" in served.get("run?run=a").text
    assert f"</b> {unit}<" in served.get("step?run=a").text


def test_the_spread_comes_from_the_rollouts_where_it_was_not_logged(tmp_path, serve, page):
    with Recorder(tmp_path / "a") as rec:
        rec.log_step(0, reward_mean=1)
        rec.log_samples(0, [{"reward_total": reward} for reward in (-1, 1, 3)])
    page.goto(serve(tmp_path).url("run?run=a"))
    (curve,) = shown(figure_slot(page, "signal:reward_mean"))["curves"]
    assert (curve["low"], curve["high"]) == ([-1], [3])


def test_metrics_that_count_different_things_keep_their_own_ranges(tmp_path, serve, page):
    lines = (
        f'{{"step": {n}, "reward": 1}}\n{{"step": {100 * n}, "entropy": 1}}' for n in range(50)
    )
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    page.goto(serve(tmp_path).url("run?run=log.jsonl"))
    expect(page.locator("#problems p")).to_be_visible()
    figure_slot(page, "signal:reward_mean").locator(".overlay").press("+")
    ranges = [shown(figure_slot(page, f"signal:{n}"))["range"] for n in ("reward_mean", "entropy")]
    assert ranges == [pytest.approx([12, 37], abs=0.1), [-49, 4949]]


def test_a_halt_is_said_once_and_never_left_out(runs, tmp_path):
    metrics = Run(runs / "sick").metrics().to_pylist()
    for name, cause in [("found", str(diagnose(runs / "sick")[0])), ("other", "budget (spent)")]:
        rec = Recorder(tmp_path / name)
        for row in metrics:
            rec.log_step(**{key: value for key, value in row.items() if value is not None})
        rec.close("halted", cause)
    for name, expected in [("found", (True, False)), ("other", (False, True))]:
        write_report(Run(tmp_path / name), tmp_path / "r.html")
        text = (tmp_path / "r.html").read_text()
        assert ("halted the run" in text, 'id="error"' in text) == expected
