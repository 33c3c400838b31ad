import html
import re

import pytest
from browsing import HOSTILE, figure_slot, shown
from playwright.sync_api import expect
from serving import serving

from torchrl_obs import Recorder
from torchrl_obs.text import printable

LONG = " ".join(f"w{number}" for number in range(200_000))


def rollouts(step):
    """Two groups of three. The rewards of all steps differ."""
    return [
        {
            "system_text": "Be brief.",
            "prompt_text": f"Question {group}",
            "completion_text": f"Answer {step}.{group}.{member}",
            "reward_total": step + (3 * group + member) / 10,
            "reward_components": {"style": -step - member / 10},
            "advantage": member - 1,
            "completion_len": 10 * member,
            "truncated": (step, group, member) == (2, 1, 2),
            "group_id": group,
        }
        for group in range(2)
        for member in range(3)
    ]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with Recorder(folder / "a") as rec:
        for step in (0, 2, 4, 6, 8):
            rec.log_samples(step, rollouts(step))
    with Recorder(folder / "hostile") as rec:
        turn = dict.fromkeys(("role", "content", "thinking", "name"), HOSTILE)
        turn["tool_calls"] = [{"function": {"name": HOSTILE, "arguments": {HOSTILE: HOSTILE}}}]
        fields = ("system_text", "prompt_text", "group_id", "prompt_id", HOSTILE)
        row = dict.fromkeys(fields, HOSTILE + "\n") | {"turns": [turn], "reward_total": 1}
        rec.log_samples(1, [row | {"reward_components": {HOSTILE: n}} for n in range(2)])
    with Recorder(folder / "long", max_texts_per_step=2) as rec:
        turns = [{"role": "user", "content": f"turn {number}."} for number in range(3000)]
        rec.log_samples(1, [{"completion_text": LONG}, {"turns": turns}])
        rec.log_samples(2, [{"completion_text": "short"}] * 3)
        rec.log_samples(3, [{"completion_text": "x " * 500 + "middle " + "y " * 500}, {}])
    Recorder(folder / "empty").close()
    (folder / "log.csv").write_text("step,loss,reward\n1,0.5,0.1\n2,0.4,0.2\n")
    with serving(folder) as served:
        yield served


def answers(served, query):
    answer = served.get(f"rollouts?run=a&{query}")
    assert answer.status_code == 200
    return re.findall(r"Answer ([\d.]+)", answer.text)


@pytest.mark.parametrize(
    ("query", "first", "count"),
    [
        ("", "8.0.0", 20),
        ("page=2", "2.0.2", 10),
        ("page=99", "2.0.2", 10),
        ("order=lowest", "0.0.0", 20),
        ("sort=reward", "8.1.2", 20),
        ("sort=advantage&order=lowest&step=4", "4.0.0", 6),
        ("sort=length&steps=1.5~4.2", "2.0.2", 12),
        ("sort=reward/style&first=6", "6.0.0", 12),
        ("min_reward=4.35&max_reward=6", "6.0.0", 3),
        ("truncated=yes", "2.1.2", 1),
        ("step=4&group=1", "4.1.2", 3),
        ("until=2", "2.0.0", 12),
    ],
)
def test_the_address_brings_back_the_view(served, query, first, count):
    found = answers(served, query)
    assert (found[0], len(found)) == (first, count)


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        (
            "rollouts?run=a&step=3",
            200,
            "No rollouts at step 3 The nearest are at step 2 and step 4",
        ),
        ("rollouts?run=a&first=50", 200, "The nearest are at step 8"),
        ("rollouts?run=a&steps=1e300~1e301", 200, "The nearest are at step 8"),
        ("rollouts?run=a&q=zebra", 200, "None of the 30 rollouts passes"),
        ("rollouts?run=a&prompt=none", 200, "No match"),
        ("rollouts?run=empty", 200, "once the run calls log_rollouts"),
        ("rollouts?run=log.csv", 200, "This log has metrics only"),
        ("rollouts?run=long&step=2", 200, "Its text was left out of the recording"),
        ("rollouts?run=long&step=3", 200, "Its text was not logged"),
        ("rollouts?run=long&q=short", 200, "The text of 1 of these 7 rollouts was left out"),
        ("rollouts?run=a&sort=colour", 400, "sort must be one of step, reward, advantage"),
        ("rollouts?run=a&min_reward=much", 400, "min_reward must be a number"),
        ("rollouts?run=a&q=" + "x" * 1001, 400, "at most 1,000 characters"),
        ("rollout?run=a&step=2&number=7", 404, "Step 2 has no rollout 7"),
        ("rollout?run=a", 400, "needs a step"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_is_missing_is_explained(served, address, status, words):
    answer = served.get(address)
    assert answer.status_code == status
    assert words in " ".join(html.unescape(re.sub("<.*?>", "", answer.text)).split())


def test_long_text_is_short_in_the_list_and_whole_on_its_own_page(served):
    listed = served.get("rollouts?run=long&step=1").text
    assert len(listed) < 20_000
    assert all(text in listed for text in ("w0 ", "w199999", "turn 0.", "turn 2999."))
    assert "Open the rollout for 2,990 more messages" in listed
    assert 'href="rollout?run=long&amp;step=1&amp;number=1"' in listed
    assert LONG in served.get("rollout?run=long&step=1&number=1").text
    assert served.get("rollout?run=long&step=1&number=2").text.count("turn ") == 3000
    for sought in ("w123456", "turn 1500."):
        found = served.get(f"rollouts?run=long&q={sought.replace(' ', '+').upper()}").text
        assert f"<mark>{sought}</mark>" in found
        assert len(found) < 20_000


def test_search_sort_and_page_in_place(served, page):
    page.goto(served.url("rollouts?run=a"))
    page.keyboard.press("]")
    expect(page.locator("#count")).to_contain_text("21\N{EN DASH}30 of 30")
    page.keyboard.press("/")
    page.keyboard.type("ANSWER 4.1")
    expect(page.locator("mark")).to_have_text(["Answer 4.1"] * 3)
    page.select_option("[name=sort]", "reward")
    rewards = page.locator("[data-measure=reward]")
    expect(rewards).to_have_text(["4.5", "4.4", "4.3"])
    page.reload()
    expect(rewards).to_have_text(["4.5", "4.4", "4.3"])
    page.get_by_text("Clear filters").click()
    expect(rewards).to_have_count(20)
    expect(page.locator("#search")).to_have_value("")

    page.goto(served.url("rollouts?run=long&step=3"))
    expect(page.get_by_text("middle")).to_be_hidden()
    page.get_by_text("more characters").click()
    expect(page.get_by_text("middle")).to_be_visible()


def test_a_group_is_side_by_side_and_a_prompt_can_be_followed(served, page):
    page.goto(served.url("rollouts?run=a&truncated=yes"))
    page.get_by_text("Its group side by side").click()
    cards = page.locator("#rollouts article")
    expect(cards).to_have_count(3)
    assert len({card.bounding_box()["y"] for card in cards.all()}) == 1
    expect(page.get_by_text("Question 1")).to_have_count(1)

    page.get_by_text("Follow this prompt").first.click()
    (curve,) = shown(figure_slot(page, "Mean reward on this prompt"))["curves"]
    assert curve["x"] == [0, 2, 4, 6, 8]
    assert curve["y"] == pytest.approx([0.4, 2.4, 4.4, 6.4, 8.4])
    expect(cards).to_have_count(15)


def test_hostile_text_stays_text(served, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(served.url("rollouts?run=hostile"))
    page.select_option("[name=sort]", index=2)
    expect(page.locator(".components b")).to_have_text(["1", "0"])
    page.fill("#search", "<img src=x")
    expect(page.locator("mark").first).to_have_text("<img src=x")
    for link, cards in [("Its group side by side", 2), ("Follow this prompt", 2), ("#1", 1)]:
        page.get_by_text(link).first.click()
        expect(page.locator("article")).to_have_count(cards)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("article").inner_text().count(printable(HOSTILE)) == 14


def test_new_rollouts_wait_behind_a_link(tmp_path, serve, page):
    with Recorder(tmp_path / "live") as rec:
        rec.log_samples(1, rollouts(1))
        page.goto(serve(tmp_path).url("rollouts?run=live"))
        page.wait_for_url("**until=1*")
        rec.log_samples(2, rollouts(2))
        expect(page.locator("#newer")).to_have_text("Show 6 newer", timeout=20_000)
        expect(page.locator("article").first).to_contain_text("Answer 1.0.0")
        page.click("#newer")
        expect(page.locator("article").first).to_contain_text("Answer 2.0.0")
        page.wait_for_url("**until=2*")
        page.goto("about:blank")


def test_emptying_the_steps_lifts_a_zoom_that_came_along(tmp_path, serve, page):
    with Recorder(tmp_path / "a") as rec:
        for step in range(9):
            rec.log_samples(step, [{"reward_total": 1}])
    page.goto(serve(tmp_path).url("rollouts?run=a&steps=2~4"))
    expect(page.locator("#count")).to_contain_text("of 3 rollouts")
    for end in ("from", "to"):
        page.get_by_label(f"Steps, {end}").clear()
    expect(page.locator("#count")).to_contain_text("of 9 rollouts")
