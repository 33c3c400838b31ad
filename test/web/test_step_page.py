import math

import pytest
from browsing import HOSTILE, figure_slot, shown
from playwright.sync_api import expect
from serving import serving

from torchrl_obs import Recorder
from torchrl_obs.text import printable


def rollouts(rewards_by_group):
    return [
        {
            "prompt_text": f"Question {group}",
            "completion_text": f"Worth {reward}",
            "reward_total": reward,
            "group_id": group,
        }
        for group, rewards in rewards_by_group.items()
        for reward in rewards
    ]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with Recorder(folder / "a") as rec:
        for step in [*range(1, 40), 50]:
            rec.log_step(step, reward_mean=step / 100, loss=math.nan if step >= 30 else 1.0)
        rec.log_samples(10, rollouts({"mixed": [0, 1, 0.5], "same": [0.1] * 3}))
        rec.log_samples(20, rollouts({"nan": [1, 0, math.nan, 0.5, 0.5]}))
        rec.log_samples(25, rollouts({f"g{n}": [n, n + 1] for n in range(70)}))
        rec.log_event("checkpoint", 10, "ckpt-10")
        with rec.phase("generate", 10):
            pass
    with Recorder(folder / "hostile") as rec:
        rec.log_step(1, **{HOSTILE: 1.0})
        rec.log_event(HOSTILE, 1, HOSTILE)
        rec.log_samples(1, rollouts({HOSTILE: [0, 1], "long" * 2000: [0, 0]}))
    with Recorder(folder / "events") as rec:
        rec.log_event("checkpoint", 7, "only this")
    Recorder(folder / "empty").close()
    (folder / "log.csv").write_text("step,loss,reward\n1,0.5,0.1\n2,0.4,0.2\n")
    with serving(folder) as served:
        yield served


def test_a_step_shows_all_that_was_recorded_at_it(served, page):
    page.goto(served.url("step?run=a&step=10"))
    expect(page.locator("#step-signals > div").first).to_have_text("Mean reward0.1 was 0.09")
    expect(page.locator("#best [data-measure=reward]")).to_have_text(["1", "0.5"])
    expect(page.locator("#worst [data-measure=reward]")).to_have_text(["0", "0.1"])
    expect(page.locator("#best article").first).to_be_in_viewport()
    histogram = shown(figure_slot(page, "Reward histogram"))
    assert (histogram["labels"], histogram["values"]) == (["1", "0.5", "0.1", "0"], [1, 1, 3, 1])
    assert page.locator("#step-groups td").all_inner_texts() == [
        *("mixed", "Question mixed", "3", "0.5", "0.5", "0 to 1"),
        *("same", "Question same", "3", "0.1", "all equal", ""),
    ]
    expect(page.locator("#step-events")).to_contain_text("ckpt-10")
    expect(page.locator("#step-timeline")).to_contain_text("generate")
    expect(page.locator("#step-metrics dt")).to_have_text(
        ["loss", "reward_mean", "time/generate_s"]
    )

    page.keyboard.press("]")
    expect(page.locator("#nearest")).to_have_text(
        "Step 11 has no rollouts. These are the nearest, from step 10. There are more at step 20."
    )
    page.get_by_role("link", name="same").click()
    expect(page.locator("#subject h2")).to_have_text("Group same at step 10")
    expect(page.locator("#rollouts article")).to_have_count(3)


def test_findings_cover_their_steps_and_nan_is_among_the_worst(served, page):
    page.goto(served.url("step?run=a&step=31"))
    expect(page.locator("#step-findings")).to_contain_text("since step 30", timeout=30_000)
    page.fill("[name=step]", "20")
    page.keyboard.press("Enter")
    expect(page.locator("#worst [data-measure=reward]")).to_have_text(["NaN", "0"])
    expect(page.locator("#step-findings details")).to_have_count(0)


@pytest.mark.parametrize(
    ("query", "present", "absent"),
    [
        ("run=a", ["<title>Step 50 of"], ['data-key="]"']),
        ("run=a&step=45", ["Nothing was recorded", ">step 39<", ">step 50<", "Worth 70"], []),
        ("run=a&step=-3", ["Nothing was recorded", ">step 1<"], ['data-key="["']),
        ("run=a&step=25", ["70 groups", ">g69<", ">g6<"], [">g5<", "Nothing was"]),
        ("run=a&step=25&groups=2", [">g5<", ">g0<"], [">g6<"]),
        ("run=log.csv&step=2", ["This run has no rollouts", "was 0.1"], ["Nothing was"]),
        ("run=events&step=3", ["Nothing was recorded", ">step 7<"], ["only this"]),
        ("run=events&step=7", ["only this"], ["Nothing was"]),
        ("run=empty", ["The run has no steps"], []),
    ],
)
def test_any_step_of_any_run_gives_a_page(served, query, present, absent):
    answer = served.get(f"step?{query}")
    assert answer.status_code == 200
    assert [text for text in present + absent if text in answer.text] == present


def test_hostile_text_stays_text(served, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(served.url("step?run=hostile&step=1"))
    for part in ("#step-events", "#step-metrics", "#best", "#step-groups"):
        assert printable(HOSTILE) in page.locator(part).text_content()
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("#step-groups a").last.click()
    expect(page.locator("#rollouts [data-measure=reward]")).to_have_text(["0", "0"])
