"""The queries behind the pages, against a plain reading of ``Run.samples()``."""

import math
import random
import statistics
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_obs import Recorder, Run
from torchrl_obs.recording import journal
from torchrl_obs.recording.samples import prompt_id
from torchrl_obs.run.rollouts import blocks
from torchrl_obs.run.rollouts.groups import groups_of
from torchrl_obs.run.rollouts.index import RolloutIndex
from torchrl_obs.run.rollouts.search import Query
from torchrl_obs.run.storage.parts import Part
from torchrl_obs.run.storage.segments import EVERY_STEP, StepRange
from torchrl_obs.run.strict_json import to_objects
from torchrl_obs.web.transcript import transcript

PROMPTS = ["p", "q", "r"]


def rollout(rng):
    return {
        "prompt_text": rng.choice(PROMPTS),
        "completion_text": "".join(rng.choices("abAB", k=4)),
        "reward_total": rng.choice([None, math.nan, -math.inf, 0, 1, 1, rng.random()]),
        "reward_components": rng.choice([None, {"x": rng.randrange(3)}, {"y": 1, "x": 0.5}]),
        "completion_len": rng.choice([None, *range(5)]),
        "truncated": rng.choice([None, True, False]),
        "group_id": rng.choice([None, "g", "h"]),
    }


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two attempts of two ranks, with an index that has followed them, and their plain rows."""
    run_dir, rng, index = tmp_path_factory.mktemp("run"), random.Random(0), None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal, "SEGMENT_BYTES", 900)
        patch.setattr(blocks, "PARTS_PER_BLOCK", 2)
        for start in (0, 9):
            with (
                Recorder(run_dir, start_step=start, max_texts_per_step=4) as main,
                Recorder(run_dir, rank=1) as other,
            ):
                index = index or RolloutIndex(Run(run_dir))
                for step in range(start, start + 14):
                    for rec in (main, other):
                        rec.log_samples(step, [rollout(rng) for _ in range(rng.randrange(7))])
                    index.find(Query("reward/x", text="ab", group="g"), 3)
        parts = Run(run_dir).parts("samples")
        rows = [row for part in parts for row in to_objects(part.read(), "samples")]
        for position, row in enumerate(rows):
            row["number"] = 1 + sum(other["step"] == row["step"] for other in rows[:position])
        yield index, rows


def passes(row, query):
    reward = math.nan if row["reward_total"] is None else row["reward_total"]
    texts = [(row[name] or "").lower() for name in ("prompt_text", "completion_text")]
    return (
        (query.min_reward is None or reward >= query.min_reward)
        and (query.max_reward is None or reward <= query.max_reward)
        and query.truncated in (None, bool(row["truncated"]))
        and query.group in (None, row["group_id"] or row["prompt_id"])
        and query.prompt in (None, row["prompt_id"])
        and any((query.text or "").lower() in text for text in texts)
    )


def order(row, query):
    value = (row["reward_components"] or {}).get("x") if query.by == "reward/x" else row[query.by]
    if value is None or math.isnan(value):
        return 1, 0, row["text_left_out"]
    return 0, value if query.ascending else -value, row["text_left_out"]


def rarely(*values):
    return st.sampled_from([None] * (2 * len(values)) + list(values))


steps = st.integers(0, 24)
queries = st.builds(
    Query,
    by=st.sampled_from(["step", "reward_total", "advantage", "completion_len", "reward/x"]),
    ascending=st.booleans(),
    text=rarely("ab", "abb", "abba", "BBB", "c", "."),
    steps=st.just(EVERY_STEP)
    | st.builds(StepRange, steps, steps)
    | steps.map(lambda step: StepRange(step, step)),
    min_reward=rarely(0.0, 0.5),
    max_reward=rarely(0.0, 0.9),
    truncated=rarely(True, False),
    group=rarely("g", prompt_id("p")),
    prompt=rarely(*map(prompt_id, PROMPTS)),
)


@settings(max_examples=100)
@given(query=queries, limit=st.sampled_from([1, 3, 20]), skip=st.sampled_from([0, 0, 2, 30]))
def test_a_query_agrees_with_a_plain_reading(recorded, query, limit, skip):
    index, rows = recorded
    searched = [row for row in rows if query.steps.low <= row["step"] <= query.steps.high]
    matched = sorted((r for r in searched if passes(r, query)), key=lambda r: order(r, query))
    found, counts = index.find(query, limit, skip)
    assert repr(found) == repr(matched[skip : skip + limit])
    assert counts == (len(matched), len(searched), sum(r["text_left_out"] for r in searched))
    assert index.matches(query) == len(matched)


def test_the_outline_agrees_with_a_plain_reading(recorded):
    index, rows = recorded
    assert index.count() == len(rows) > 100
    assert index.steps().tolist() == sorted({row["step"] for row in rows})
    assert index.measures() == ["reward_total", "completion_len", "reward/x", "reward/y"]
    for row in rows[::7]:
        assert repr(index.numbered(row["step"], [0, row["number"], 99])) == repr([row])


def test_groups_agree_with_a_plain_reading(recorded):
    index, rows = recorded
    for step in index.steps().tolist():
        members = {}
        for row in filter(lambda row: row["step"] == step, rows):
            members.setdefault(row["group_id"] or row["prompt_id"], []).append(row)
        groups = groups_of(index.blocks(step))
        assert [group[:3] for group in groups] == [
            (label, some[0]["number"], len(some)) for label, some in members.items()
        ]
        for group, some in zip(groups, members.values(), strict=True):
            rewards = [row["reward_total"] for row in some]
            if len(rewards) > 1 and all(r is not None and math.isfinite(r) for r in rewards):
                expected = statistics.mean(rewards), statistics.stdev(rewards)
                assert group[4:] == pytest.approx((*expected, min(rewards), max(rewards)))
                assert group.all_equal == (len(set(rewards)) == 1)
            else:
                assert not group.all_equal


def test_a_prompt_with_no_id_goes_by_its_text(tmp_path):
    with Recorder(tmp_path) as rec:
        for step, text in enumerate("aba"):
            rec.log_samples(
                step, [{"reward_total": step}], load_text=lambda _, t=text: {"prompt_text": t}
            )
    index = RolloutIndex(Run(tmp_path))
    (steps, means), _ = index.reward_by_step(Query(prompt=prompt_id("a")))
    assert (steps.tolist(), means.tolist()) == ([0, 2], [0, 2])


def test_paging_and_narrowing_a_search_read_only_what_they_need(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 200)
    with Recorder(tmp_path) as rec:
        for step in range(30):
            rec.log_samples(
                step, [{"completion_text": f"needle {step}. " * 10, "reward_total": step}]
            )
    index, reads, read = RolloutIndex(Run(tmp_path)), [], Part.read
    assert index.matches(Query(text="needle")) == 30
    monkeypatch.setattr(Part, "read", lambda *given: reads.append(given) or read(*given))
    assert index.find(Query("reward_total", text="needle"), 1, 4)[0][0]["step"] == 25
    assert len(reads) == 1
    assert index.matches(Query(text="needle 17")) == 1
    reads.clear()
    assert index.matches(Query(text="needle 17.")) == 1
    assert len(reads) == 1


def test_a_damaged_column_does_not_shift_the_other_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1)
    with Recorder(tmp_path) as rec:
        for step in range(3):
            rec.log_samples(step, [{"group_id": f"g{step}", "reward_total": step}] * 2)
    first = min(tmp_path.rglob("samples-*"))
    data = bytearray(first.read_bytes())
    data[pq.read_metadata(first).row_group(0).column(1).data_page_offset + 3] ^= 1
    first.write_bytes(data)
    run = Run(tmp_path)
    found, _ = RolloutIndex(run).find(Query(group="g1"), 9)
    assert [(row["step"], row["group_id"]) for row in found] == [(1, "g1")] * 2
    assert "group_id is damaged" in run.problems[0]


words = st.sampled_from(["Needle", "\n", " ", "x" * 170, "y " * 300, "z" * 9000])


@given(
    st.lists(st.lists(words, max_size=12).map("".join), max_size=4), st.sampled_from(["", "dle"])
)
def test_a_transcript_loses_no_text_and_shows_the_first_match(texts, sought):
    shown = transcript([("assistant", text) for text in texts], sought, ends=5)
    for text, passage in zip(texts, shown, strict=True):
        at, in_view = 0, ""
        for pieces, folded in passage.stretches:
            size = folded or len("".join(pieces))
            assert "".join(pieces) in ("", text[at : at + size])
            assert set(pieces[1::2]) <= {"dle", "dl", "le", "d", "e"}
            in_view += "" if folded else "|".join(["", *pieces[1::2], ""])
            at += size
        assert at == len(text)
        assert ("|dle|" in in_view) == bool(sought and sought in text)
        assert (
            sum(len("".join(pieces)) for pieces, folded in passage.stretches if not folded) < 3500
        )


def test_threads_get_whole_answers_while_the_run_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 600)
    monkeypatch.setattr(blocks, "PARTS_PER_BLOCK", 3)

    def ask(digit):
        found, counts = index.find(Query("reward/x", text=f"<{digit}"), 3)
        assert counts.matched == len(range(digit, counts.searched, 10))
        last = counts.matched - 1
        assert [(row["step"], row["number"]) for row in found] == [
            (step, digit + 1) for step in range(last, max(-1, last - 3), -1)
        ]

    with Recorder(tmp_path) as rec, ThreadPoolExecutor(4) as pool:
        index, asked = RolloutIndex(Run(tmp_path)), []
        for step in range(12):
            rows = [
                {"completion_text": f"<{n}", "reward_components": {"x": step}} for n in range(10)
            ]
            rec.log_samples(step, rows)
            asked += [pool.submit(ask, digit) for digit in range(10)]
            asked[-8].result()
        for answer in asked:
            answer.result()
