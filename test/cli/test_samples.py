import math
import random

import pytest

from torchrl_obs import Recorder, Run
from torchrl_obs.run.rollouts.search import find_samples

TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Two plus\ntwo?"},
    {"role": "assistant", "thinking": "Hm.", "tool_calls": [{"name": "add", "args": [2, 2]}]},
    {"role": "tool", "content": "4", "tool_call_id": "c1"},
    {"role": "assistant", "content": "Four (a.*b)."},
]


@pytest.fixture
def chat(tmp_path):
    numbers = {"reward_total": 1, "advantage": -0.5, "completion_len": 9, "truncated": True}
    origin = {"group_id": "g", "policy_version": 2, "reward_components": {"format": 0.25}}
    with Recorder(tmp_path) as rec:
        rec.log_samples(3, [{"turns": TURNS, "level": math.inf, **numbers, **origin}])
    return tmp_path


def test_a_rollout_shows_every_turn_once(cli, chat):
    assert cli("samples", chat).rows()[:-2] == [
        ["#1: step 3, reward 1, advantage -0.5, length 9, truncated"],
        ["system", "Be brief."],
        ["user", "Two plus"],
        ["user", "two?"],
        ["thinking", "Hm."],
        ["tool call", '{"name": "add", "args": [2, 2]}'],
        ["tool", "4"],
        ["details", '{"tool_call_id": "c1"}'],
        ["assistant", "Four (a.*b)."],
        ["components", "format 0.25"],
        ["origin", "group g, policy version 2"],
        ["metadata", '{"level": "Infinity"}'],
    ]


def test_json_has_objects_where_the_recording_has_json(cli, chat):
    (rollout,) = cli("samples", chat, "--json").json()["samples"]
    assert rollout["metadata"] == {"level": "Infinity"}
    assert rollout["reward_components"] == {"format": 0.25}
    assert rollout["turns"][2]["tool_calls"] == TURNS[2]["tool_calls"]


@pytest.mark.parametrize("call", ["add(2, 2)", '{"cut": ', "[" * 900 + "]" * 900], ids=len)
def test_a_tool_call_that_is_no_usable_json_stays_text(cli, tmp_path, call):
    with Recorder(tmp_path) as rec:
        rec.log_samples(0, [{"turns": [{"role": "assistant", "tool_calls": call}]}])
    assert cli("samples", tmp_path, "--json").json()["samples"][0]["turns"][0]["tool_calls"] == call


@pytest.mark.parametrize(
    ("text", "matched"),
    [("BRIEF", 1), ("hm.", 1), ('"add"', 1), ("(a.*b)", 1), ("F.ur", 0), ("\udcff", 0)],
)
def test_grep_is_literal_and_covers_every_turn(cli, chat, text, matched):
    assert cli("samples", chat, "--grep", text, "--json").json()["matched"] == matched


@pytest.mark.parametrize(
    ("options", "column", "values"),
    [
        ("", "step", [38, 38]),
        ("--reverse", "step", [0, 0]),
        ("--around 12", "step", [12, 12]),
        ("--sort reward", "reward_total", [38.75, 38.5]),
        ("--sort reward --around 10 --window 2 --reverse", "reward_total", [8, 8.25]),
        ("--sort advantage", "advantage", [0, -0.25]),
        ("--sort length --around 0 --window 0", "completion_len", [9, 6]),
    ],
)
def test_options_choose_and_order(cli, run_dir, options, column, values):
    found = cli("samples", run_dir, *options.split(), "--limit", 2, "--json").json()
    assert [rollout[column] for rollout in found["samples"]] == values


def test_text_that_was_left_out_is_said_to_be(cli, run_dir):
    step = cli("samples", run_dir, "--around", 4, "--window", 0).out
    assert step.count("Its text was left out") == 2
    searched = cli("samples", run_dir, "--grep", "nowhere").out
    assert "No match in 80 rollouts" in searched
    assert "The text of 40 was left out of the recording and could not be searched" in searched


def test_an_empty_window_names_the_nearest_steps(cli, run_dir):
    assert "Nearest steps with some: 38." in cli("samples", run_dir, "--around", 10**30).out


def test_a_terminal_shortens_text_but_keeps_the_match(cli, terminal, tmp_path):
    text = "word " * 500 + "needle " + "word " * 500
    with Recorder(tmp_path) as rec:
        rec.log_samples(1, [{"completion_text": text}])
    assert "needle" not in terminal("samples", tmp_path)
    found = terminal("samples", tmp_path, "--grep", "NEEDLE")
    assert "needle" in found
    assert found.count("word") < 200
    assert terminal("samples", tmp_path, "--full").count("word") == 1000
    assert text in cli("samples", tmp_path).out


@pytest.mark.parametrize("seed", range(4))
def test_the_search_agrees_with_a_plain_sort(tmp_path, storage, seed):
    rng = random.Random(seed)
    for attempt in range(2):
        with Recorder(tmp_path, max_texts_per_step=4) as rec:
            for step in range(attempt * 9, 15):
                rollouts = [
                    {
                        "completion_text": "".join(rng.choices("abAB", k=4)),
                        "reward_total": rng.choice([None, math.nan, -math.inf, 0, 1, rng.random()]),
                        "completion_len": rng.choice([None, *range(5)]),
                        "group_id": f"{attempt}.{step}.{index}",
                    }
                    for index in range(rng.randrange(9))
                ]
                rec.log_samples(step, rollouts)
    run = Run(tmp_path)
    rows = run.samples().to_pylist()
    for _ in range(25):
        by, limit = rng.choice(["step", "reward_total", "completion_len"]), rng.choice([1, 7, 500])
        ascending, text = rng.random() < 0.5, rng.choice([None, "ab", "BBB", "c"])
        found = find_samples(run.parts("samples"), limit, by, ascending, text)

        matching = [
            r for r in rows if not text or text.lower() in (r["completion_text"] or "").lower()
        ]
        unranked = [r for r in matching if r[by] is None or math.isnan(r[by])]
        ranked = [r for r in matching if r not in unranked]
        sign = 1 if ascending else -1
        ranked.sort(key=lambda r: (sign * r[by], r["text_left_out"]))
        unranked.sort(key=lambda r: r["text_left_out"])
        expected = [r["group_id"] for r in ranked + unranked][:limit]
        assert found.rows["group_id"].to_pylist() == expected
        assert found[1:] == (len(matching), len(rows), sum(r["text_left_out"] for r in rows))


def test_grep_finds_quoted_code_in_a_tool_call(cli, tmp_path):
    turn = {"role": "assistant", "tool_calls": [{"code": 'print("hi")'}]}
    with Recorder(tmp_path) as rec:
        rec.log_samples(1, [{"turns": [turn]}, {"completion_text": "print"}])
    assert cli("samples", tmp_path, "--grep", 'print("hi")', "--json").json()["matched"] == 1


def test_sorting_by_what_was_never_recorded_says_so(cli, tmp_path):
    with Recorder(tmp_path) as rec:
        rec.log_samples(1, [{"reward_total": 1.0}])
    assert "not sorted" not in cli("samples", tmp_path, "--sort", "reward").out
    assert "a recorded advantage" in cli("samples", tmp_path, "--sort", "advantage").out
