import re

import pytest
from browsing import HOSTILE, figure_slot, shown
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from torchrl_obs import Recorder
from torchrl_obs.text import printable
from torchrl_obs.web.pages.compare import MAX_COMPARED, differing_settings
from torchrl_obs.web.visit import url

STEPS = 5000


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with Recorder(folder / "sweep/a", trainer_config={"optim": {"lr": 1}, "n": 8}) as rec:
        for step in range(STEPS):
            rec.log_step(step, reward_mean=step, entropy_mean=1)
    with Recorder(folder / "sweep/b", trainer_config={"optim": {"lr": 2}, "n": 8}) as rec:
        rec.log_step(7, reward_mean=-3, **{"mine/x": 4})
    (folder / "sweep/log.csv").write_text("step,reward,entropy\n1,0.5,2\n2,0.25,3\n")
    return folder


def curves(page, key):
    return {curve["name"]: curve for curve in shown(figure_slot(page, key))["curves"]}


def colors(locator):
    return locator.evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)")


def test_curves_are_overlaid_and_zoom_together(runs, serve, page):
    page.goto(serve(runs).url("compare?run=sweep/a&run=sweep/b&run=sweep/log.csv"))
    expect(page.locator('[id="run-sweep/b"] .num')).to_have_text(["-3", "\N{EN DASH}"])
    expect(page.locator("#differences td")).to_have_text(["optim.lr", "1", "2"])
    rewards = curves(page, "compared-signal:reward_mean")
    assert (rewards["b"]["y"], rewards["log.csv"]["y"]) == ([-3], [0.5, 0.25])
    assert len(rewards["a"]["x"]) < STEPS / 2
    entropies = curves(page, "compared-signal:entropy")
    assert {name: curve["color"] for name, curve in entropies.items()} == {"a": 0, "log.csv": 2}

    slot = figure_slot(page, "compared-signal:reward_mean")
    box = slot.locator(".overlay").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 20, steps=3)
    page.mouse.up()
    expect(page).to_have_url(re.compile("steps="))
    steps = curves(page, "compared-signal:reward_mean")["a"]["x"]
    assert steps == list(range(int(steps[0]), int(steps[-1]) + 1))
    assert shown(figure_slot(page, "compared-signal:entropy"))["range"] == shown(slot)["range"]

    page.get_by_role("searchbox").fill("MINE")
    assert curves(page, "compared-metric:mine/x")["b"]["y"] == [4]
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth === 390")
    page.get_by_label("Leave out sweep/a").click()
    expect(page.locator(".run-name")).to_have_text(["sweep/b", "sweep/log.csv"])


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_each_run_has_its_own_colour_in_table_and_chart(tmp_path, serve, page, scheme):
    names = [f"{number}.csv" for number in range(MAX_COMPARED)]
    for name in names:
        (tmp_path / name).write_text("step,reward\n1,1\n")
    page.emulate_media(color_scheme=scheme)
    page.goto(serve(tmp_path).url(url("compare", run=names)))
    legend = colors(figure_slot(page, "compared-signal:reward_mean").locator(".legend i"))
    assert colors(page.locator("#compared .swatch")) == legend
    assert len(set(legend)) == MAX_COMPARED


def test_it_follows_a_live_run_and_hostile_text_stays_text(tmp_path, runs, serve, page):
    Recorder(tmp_path / "plain", trainer_config={HOSTILE: 1}).close()
    with Recorder(tmp_path / HOSTILE, trainer_config={HOSTILE: HOSTILE}) as rec:
        rec.log_step(1, **{HOSTILE: 1})
        page.goto(serve(tmp_path).url(url("compare", run=[HOSTILE, "plain"])))
        expect(page.locator("#differences td").first).to_have_text(printable(HOSTILE))
        expect(page.locator("#differences td").nth(1)).to_contain_text("<img src=x")
        page.get_by_role("searchbox").fill("onerror")
        slot = page.locator("#found [data-drawn]")
        expect(slot.locator(".legend")).to_contain_text("<img src=x", timeout=30_000)
        rec.log_step(2, **{HOSTILE: 5})
        grown = "() => document.querySelector('#found figure').describe().curves[0].y[1] === 5"
        page.wait_for_function(grown)
    expect(page.get_by_role("searchbox")).to_have_value("onerror")
    expect(page.locator("main img")).to_have_count(0)


def test_what_cannot_be_compared_is_told(runs, serve):
    get = serve(runs).get
    assert "absent is left out" in get("compare?run=absent&run=sweep/a").text
    assert get("compare?run=absent").status_code == 404
    assert "Nothing to compare" in get("compare").text
    refusal = get(url("compare", run=list(range(MAX_COMPARED + 1))))
    assert (refusal.status_code, f"At most {MAX_COMPARED}" in refusal.text) == (400, True)


def test_a_kl_in_two_units_is_pointed_out(tmp_path, serve):
    for name, column in [("a.csv", "kl"), ("b.csv", "objective/kl")]:
        (tmp_path / name).write_text(f"step,{column}\n1,1\n")
    [figure] = serve(tmp_path).get("figures?run=a.csv&run=b.csv&chart=compared-signal:kl").json()
    assert "per sequence" in figure["note"]


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.integers(0, 2)), min_size=1, max_size=4))
def test_a_setting_is_listed_if_any_two_runs_disagree(groups):
    cells = {key: [str(g[key]) if key in g else None for g in groups] for key in "abc"}
    expected = {f"group.{key}": row for key, row in cells.items() if len(set(row)) > 1}
    assert differing_settings([{"group": group} if group else {} for group in groups]) == expected
