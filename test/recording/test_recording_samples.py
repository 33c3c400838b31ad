"""What is kept of rollouts."""

import json
import math
import random
import uuid
from collections import Counter

import numpy as np
import pytest

from torchrl_obs import Recorder, Run
from torchrl_obs.recording import journal
from torchrl_obs.recording.records import Sample
from torchrl_obs.recording.text_budget import TextBudget


@pytest.fixture(params=[1, 1 << 30], ids=["sealed", "journal"])
def stored(request, run_dir, monkeypatch):
    """Logs rollouts in one call, and reads them back."""
    monkeypatch.setattr(journal, "SEGMENT_BYTES", request.param)

    def stored(samples, limit=64, **options):
        with Recorder(run_dir, max_texts_per_step=limit) as rec:
            rec.log_samples(0, samples, **options)
        return Run(run_dir).samples().to_pylist()

    return stored


def test_every_field(stored, warned):
    sample = {
        **{name: name for name in ("system_text", "prompt_text", "thinking_text")},
        **{"completion_text": "4", "group_id": "g", "prompt_id": "p", "truncated": True},
        **{"reward_total": 0.1, "advantage": -math.inf, "completion_len": 3},
        "policy_version": 2**62 + 1,
    }
    (row,) = stored([sample | {"reward_components": {"format": 1, "answer": np.float32(0.5)}}])
    assert {name: row[name] for name in sample} == sample
    assert row["reward_components"] == [("format", 1), ("answer", 0.5)]
    assert (row["text_left_out"], row["metadata"], warned()) == (False, None, [])


def test_turns_tool_calls_and_thinking(stored):
    calls = [{"function": {"name": "add", "arguments": {"a": 2}}}]
    turns = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "2+2?"},
        {"role": "assistant", "content": None, "reasoning_content": "Add.", "tool_calls": calls},
        {"role": "tool", "content": [{"text": "4"}], "tool_call_id": "c1"},
        {"role": "assistant", "content": "It is 4.", "thinking": "Done."},
    ]
    row, same_prompt = stored([{"turns": turns}, {"prompt_text": "2+2?"}])
    texts = [row[f"{name}_text"] for name in ("system", "prompt", "thinking", "completion")]
    assert texts == ["Be brief.", "2+2?", "Done.", "It is 4."]
    assert [turn["role"] for turn in row["turns"]] == [turn["role"] for turn in turns]
    call, answer = row["turns"][2:4]
    assert (call["thinking"], json.loads(call["tool_calls"])) == ("Add.", calls)
    assert json.loads(answer["content"]) == [{"text": "4"}]
    assert json.loads(answer["details"]) == {"tool_call_id": "c1"}
    assert row["prompt_id"] == same_prompt["prompt_id"] is not None


def test_numpy_and_tensors_become_numbers(stored, warned):
    torch = pytest.importorskip("torch")
    three = torch.tensor(3.0, requires_grad=True)
    numbers = {"reward_total": three, "completion_len": np.int64(3), "group_id": torch.tensor(3)}
    metadata = {"a": np.int64(3), "b": torch.tensor(3), "c": [three], "d": np.arange(2)}
    (row,) = stored([{**numbers, "truncated": np.True_, "metadata": metadata, "e": np.array(3)}])
    assert [row[name] for name in (*numbers, "truncated")] == [3, 3, "3", True]
    assert json.loads(row["metadata"]) == {"a": 3, "b": 3, "c": [3], "d": [0, 1], "e": 3}
    assert warned() == []


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("</pre><script>x</script><think>\x1b[2J", None),
        ("a\u2028b\0c\r\n", None),
        ("a\ud800b", "a\\ud800b"),
    ],
    ids=["markup", "separators", "surrogate"],
)
def test_any_text_is_kept(stored, text, kept, warned):
    sample = {"completion_text": text, "group_id": text, "turns": [{"content": text}]}
    (row,) = stored([sample | {"prompt_text": text, "reward_components": {text: 1}, "m": text}])
    assert row["completion_text"] == row["group_id"] == row["turns"][0]["content"] == (kept or text)
    assert (json.loads(row["metadata"]), warned()) == ({"m": text}, [])


def test_rewards_that_are_missing_or_not_numbers(stored, warned):
    rows = stored([{"reward_total": reward} for reward in (0.5, math.nan, None, "high")])
    np.testing.assert_equal([row["reward_total"] for row in rows], [0.5, math.nan, None, None])
    assert json.loads(rows[3]["metadata"]) == {"reward_total": "high"}
    assert len(warned()) == 1


def test_uuids(stored, warned):
    name = uuid.UUID(int=1)
    (row,) = stored([{"group_id": name, "policy_version": str(name)}])
    assert (row["group_id"], row["policy_version"]) == (str(name), None)
    assert (json.loads(row["metadata"]), warned()) == ({"policy_version": str(name)}, [])


def test_odd_metadata_does_not_cost_the_text(stored):
    (row,) = stored([{"completion_text": "4", "counts": {(1, 2): 3}, ("next", "x"): 1}])
    assert row["completion_text"] == "4"
    assert json.loads(row["metadata"]) == {"counts": "{(1, 2): 3}", "('next', 'x')": 1}


def test_large_metadata_is_kept_only_beside_text(stored):
    samples = [{"completion_text": "4", "task": "sum", "ids": list(range(999))}] * 2
    rows = sorted(stored(samples, limit=1), key=lambda row: row["text_left_out"])
    assert [list(json.loads(row["metadata"])) for row in rows] == [["task", "ids"], ["task"]]


def test_load_text_is_called_for_those_kept_with_their_own_index(stored):
    asked = []

    def load_text(index):
        asked.append(index)
        return {"completion_text": str(index)}

    samples = [None, *({"reward_total": n, "prompt_text": f"p{n}"} for n in range(1, 30))]
    rows = [row for row in stored(samples, 4, load_text=load_text) if not row["text_left_out"]]
    assert len(asked) == 4
    assert [(row["reward_total"], row["prompt_text"], row["completion_text"]) for row in rows] == [
        (n, f"p{n}", str(n)) for n in asked
    ]


def test_the_limit_of_a_rollout(stored, warned):
    under, over = "x" * ((8 << 20) - 1000), "x" * (8 << 20)
    samples = [
        {"turns": [{"role": "assistant", "content": under}]},
        {"completion_text": over},
        {"completion_text": "short", "group_id": over},
        {"completion_text": "short"},
    ]
    rows = stored([sample | {"reward_total": n} for n, sample in enumerate(samples)])
    assert [row["reward_total"] for row in rows] == [0, 1, 2, 3]
    assert [len(row["completion_text"] or "") for row in rows] == [len(under), 0, 0, 5]
    assert [row["text_left_out"] for row in rows] == [False, True, True, False]
    assert rows[2]["group_id"] is None
    assert ["limit is 8 MiB" in warning for warning in warned()] == [True, True]


def groups(count, size, rng):
    return [
        {"group_id": index // size, "reward_total": rng.random(), "completion_text": "text"}
        for index in range(count * size)
    ]


def test_all_numbers_are_kept_and_the_text_of_whole_groups_with_the_best_and_worst(stored):
    samples = groups(50, 8, random.Random(0))
    before = random.getstate(), np.random.get_state()[1].tolist()
    rows = stored(samples)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    rewards = [sample["reward_total"] for sample in samples]
    assert [row["reward_total"] for row in rows] == rewards
    kept = [row for row in rows if row["completion_text"]]
    assert list(Counter(row["group_id"] for row in kept).values()) == [8] * 8
    assert {min(rewards), max(rewards)} <= {row["reward_total"] for row in kept}
    assert [row["text_left_out"] for row in rows] == [not row["completion_text"] for row in rows]


@pytest.mark.parametrize(("limit", "kept"), [(None, 400), (0, 0), (3, 3)])
def test_other_bounds(stored, limit, kept):
    rows = stored(groups(50, 8, random.Random(0)), limit)
    assert (len(rows), sum(not row["text_left_out"] for row in rows)) == (400, kept)


def test_the_prompt_makes_the_group_where_there_is_no_id(stored):
    rows = stored([{"prompt_text": str(index % 10)} for index in range(40)], limit=9)
    assert list(Counter(r["prompt_text"] for r in rows if r["prompt_text"]).values()) == [4, 4]


def sample(group, reward):
    return Sample(0, str(group), None, reward, None, None, None, None, None)


def test_the_rest_is_a_fair_sample():
    budget, samples = TextBudget(12), [sample(n // 2, float(n)) for n in range(44)]
    counts = Counter(index // 2 for step in range(2000) for index in budget.choose(step, samples))
    assert counts.pop(0) == counts.pop(21) == 2 * 2000
    # Each of the other 20 groups has 4 chances in 20: 400 steps, give or take 18.
    assert [320 < counts[group] / 2 < 480 for group in range(1, 21)] == [True] * 20


def test_a_step_in_several_calls_keeps_a_late_best_within_three_times_the_bound():
    budget = TextBudget(8)
    rewards = [0.5] * 5 + [math.nan, 0.9, 0.1] + [1.0 + n for n in range(20)]
    kept = [len(budget.choose(7, [sample(n, reward)] * 4)) for n, reward in enumerate(rewards)]
    assert kept == [4, 4, 4, 4, 0, 0, 4, 4] + [0] * 20
    assert len(budget.choose(8, [sample(0, 0.5)] * 4)) == 4


def test_rollouts_with_no_text_use_none_of_the_bound(stored):
    rows = stored([{"reward_total": 1.0}] * 100 + [{"completion_text": "kept"}] * 8, limit=8)
    assert [row["completion_text"] for row in rows[100:]] == ["kept"] * 8
    assert not any(row["text_left_out"] for row in rows)


def test_large_metadata_that_is_left_out_is_marked(stored):
    rows = stored([{"token_ids": list(range(100))}] * 3, limit=1)
    assert [row["text_left_out"] for row in rows] == [row["metadata"] is None for row in rows]
    assert sum(row["text_left_out"] for row in rows) == 2


def test_turns_may_be_a_generator_or_bare_strings(stored):
    chat = [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]
    rows = stored([{"turns": iter(chat)}, {"turns": ["hi"], "completion_text": "c"}])
    assert [[turn["content"] for turn in row["turns"]] for row in rows] == [["a", "b"], ["hi"]]
    assert rows[1]["completion_text"] == "c"
