import html
import math
import re

import pytest
from browsing import HOSTILE
from playwright.sync_api import expect
from serving import serving

from torchrl_obs import Recorder, diagnose
from torchrl_obs.doctor.synth import synthesize
from torchrl_obs.text import printable
from torchrl_obs.web.pages import runs as runs_page

# The first rows wait for a process to start.
SLOW = {"timeout": 60_000}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    synthesize(folder / "sick", "kl_blowup", 300)
    for name, reward, steps in [("seed-10", 3, 5), ("seed-9", 2, 9)]:
        with Recorder(folder / name, algorithm="GRPO", total_steps=10) as rec:
            rec.log_step(steps, reward_mean=reward)
    with pytest.raises(MemoryError), Recorder(folder / "crashed"):
        raise MemoryError("out of memory")
    (folder / "log.csv").write_text("step,reward\n1,-1\n2,-2\n")
    Recorder(folder / "future").close()
    (folder / "future/recording/format.json").write_text('{"format_version": 99}')
    with serving(folder) as served:
        while "data-pending" in served.get().text:
            served.get("version")
        yield served


def listed(served, query):
    return [html.unescape(n) for n in re.findall('<tr id="run-(.*?)"', served.get(query).text)]


def row(page, name):
    return page.locator(f'[id="run-{name}"]')


def test_a_row_tells_how_its_run_is_doing(served, page):
    worst = diagnose(served.catalog.folder / "sick")[0]
    page.goto(served.url())
    expect(row(page, "seed-9")).to_contain_text(re.compile(r"finished\s+9 / 10\s+2.*GRPO", re.S))
    expect(row(page, "crashed")).to_contain_text(re.compile("out of memory.*failed", re.S))
    expect(row(page, "future")).to_contain_text("Upgrade torchrl_obs")
    expect(row(page, "log.csv")).to_contain_text(re.compile(r"-2.*table", re.S))
    expect(row(page, "sick").locator(".name")).to_contain_text("synthetic")
    expect(row(page, "sick").locator(".sparkline")).to_be_visible()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    row(page, "sick").get_by_role("link", name=worst.signature).click()
    expect(page).to_have_url(re.compile(r"/run\?run=sick#findings$"))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("sort=name", "crashed future log.csv seed-9 seed-10 sick"),
        ("sort=reward", "seed-10 seed-9 sick log.csv crashed future"),
        ("sort=reward&order=asc", "log.csv sick seed-9 seed-10 crashed future"),
        ("sort=step", "sick seed-9 seed-10 log.csv crashed future"),
        ("sort=status", "crashed future seed-9 seed-10 sick log.csv"),
        ("sort=kind", "seed-9 seed-10 sick log.csv crashed future"),
        ("sort=finding&q=s&status=finished", "sick seed-9 seed-10"),
        ("q=grpo+SEED", "seed-9 seed-10"),
        ("status=failed", "crashed"),
        ("finding=critical", "sick"),
        ("finding=kl_blowup", "sick"),
        ("finding=none&q=sick", ""),
    ],
)
def test_sorting_and_filtering(served, query, expected):
    assert listed(served, f"?{query}") == expected.split()


@pytest.mark.parametrize("query", ["sort=x", "order=x", "status=x", "page=x"])
def test_a_malformed_address_is_refused(served, query):
    assert served.get(f"?{query}").status_code == 400


def test_ticks_outlast_paging_and_filtering(served, page, monkeypatch):
    monkeypatch.setattr(runs_page, "ROWS_PER_PAGE", 3)
    page.goto(served.url("?sort=name"))
    page.get_by_label("Compare log.csv").check()
    expect(page.locator("#pick-hint")).to_contain_text("another")
    page.keyboard.press("]")
    page.get_by_label("Compare sick").check()
    expect(page.locator("#compare")).to_have_text("Compare 2 runs")
    expect(page.locator("#paging")).to_contain_text("Page 2 of 2")
    page.get_by_role("searchbox").fill("no such run")
    page.get_by_role("link", name="Show all 6").click()
    expect(page.get_by_label("Compare log.csv")).to_be_checked()
    page.reload()
    page.locator("#compare").click()
    expect(page.locator("#compared .run-name")).to_have_text(["log.csv", "sick"])


def test_a_live_update_keeps_ticks_and_hostile_text_stays_text(tmp_path, serve, page):
    page.goto(serve(tmp_path).url())
    expect(page.locator("#no-runs")).to_contain_text("torchrl-obs synth")
    name = HOSTILE + "\udcff"
    with pytest.raises(ValueError, match="script"), Recorder(tmp_path / name, algorithm=HOSTILE):
        raise ValueError(HOSTILE)
    with Recorder(tmp_path / "live", total_steps=1000) as rec:
        for step in range(100):
            rec.log_step(step, reward_mean=step)
        expect(page.locator(".run-name")).to_have_text(["live", printable(name)], **SLOW)
        expect(page.locator(".runs td.kind").last).to_have_text(printable(HOSTILE))
        expect(row(page, "live").locator(".left")).to_be_visible(**SLOW)
        for box in page.get_by_role("checkbox").all():
            box.check()
        rec.log_step(500, reward_mean=math.nan)
        expect(row(page, "live")).to_contain_text("500 / 1,000", **SLOW)
        expect(row(page, "live").locator(".not-finite")).to_be_attached(**SLOW)
        expect(row(page, "live").locator("progress")).to_have_attribute("value", "0.5")
    expect(page.locator("input:checked")).to_have_count(2)
    expect(page.locator("main img")).to_have_count(0)
    page.locator("#compare").click()
    expect(page.locator("#compared .run-name")).to_have_text(["live", printable(name)])


def test_a_folder_that_is_gone_is_told(tmp_path, serve):
    told = serve(tmp_path / "absent").get().text
    assert "The folder cannot be read" in told
    assert "absent: No such file or directory." in told
