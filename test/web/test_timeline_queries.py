"""The timeline's numbers, against sums worked out by hand and by a plain loop."""

import tempfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spans import log_span, log_steps

from torchrl_obs import Recorder, Run
from torchrl_obs.recording import journal
from torchrl_obs.recording.layout import Guest
from torchrl_obs.recording.state import this_process
from torchrl_obs.run.storage.parts import Part
from torchrl_obs.run.timeline import Timeline
from torchrl_obs.run.timeline.spans import Spans
from torchrl_obs.run.timeline.strip import Strip
from torchrl_obs.web.figures.phases import OUTSIDE, lanes_figure, shares_figure


def timeline_of(path):
    return Timeline(Run(path)).refreshed()


def shares_at(timeline, step, group="trainer"):
    figure = shares_figure("", timeline.shares(group), (step - 1, step + 1))
    values = figure.values[:, figure.x.tolist().index(step)].tolist()
    return pytest.approx({name: v for name, v in zip(figure.names, values, strict=True) if v})


def drawn(timeline):
    """The lane, name, start, end and row of each span."""
    figure = lanes_figure("", timeline.excerpt((0, timeline.length), 1000))
    columns = zip(figure.lane, figure.name, figure.start, figure.end, figure.depth, strict=True)
    return sorted(
        (figure.lanes[lane], figure.names[name], round(start, 3), round(end, 3), row)
        for lane, name, start, end, row in columns
    )


def test_nested_phases_count_once_in_shares_and_whole_in_the_table(tmp_path):
    with Recorder(tmp_path) as rec:
        log_steps(rec, range(3))
    timeline = timeline_of(tmp_path)
    assert shares_at(timeline, 1) == {"generate": 0.4, "reward": 0.2, "train": 0.3, OUTSIDE: 0.1}
    [times] = timeline.times(1)
    assert [(row.name, row.depth, row.calls, row.mean_s, row.share) for row in times.rows] == [
        ("generate", 0, 1, 6, 0.6),
        ("reward", 1, 1, 2, 0.2),
        ("train", 0, 1, 3, 0.3),
    ]
    assert times.outside_share == 0.1
    assert timeline.times(7) == []


def test_ranks_are_averaged_and_what_overlaps_them_is_apart(tmp_path):
    with Recorder(tmp_path) as rec, Recorder(tmp_path, rank=1) as slow:
        collectors = [rec.for_guest(Guest(0, f"collector-{n}", this_process())) for n in (10, 2)]
        for step in range(3):
            log_span(rec, step, "train", 10 * step, 10 * step + 4)
            log_span(slow, step, "train", 10 * step, 10 * step + 8 + step / 2)
            log_span(rec, step, "save", 10 * step, 10 * step + 9, thread="saver")
            for collector in collectors:
                log_span(collector, step, "generate", 10 * step + 1, 10 * step + 11)
        for collector in collectors:
            collector.close()
    timeline = timeline_of(tmp_path)
    assert timeline.groups == ["trainer", "trainer, other threads", "collector"]
    assert shares_at(timeline, 0) == {"train": 0.6, OUTSIDE: 0.4}
    assert shares_at(timeline, 0, "collector") == {"generate": 1}
    assert timeline.times()[0].rows[0].slowest == (9, 2, "rank 1")
    lanes = lanes_figure("", timeline.excerpt((0, 30), 100)).lanes
    assert lanes == ["rank 0", "rank 0 · saver", "rank 1", "collector-2", "collector-10"]


def test_tasks_that_overlap_in_one_thread_get_rows_and_count_once(tmp_path):
    with Recorder(tmp_path) as rec:
        for start, end in (1, 3), (0, 4), (3, 6), (8, 10):
            log_span(rec, 0, "judge", start, end)
    timeline = timeline_of(tmp_path)
    assert [span[2:] for span in drawn(timeline)] == [(0, 4, 0), (1, 3, 1), (3, 6, 1), (8, 10, 0)]
    assert shares_at(timeline, 0) == {"judge": 0.8, OUTSIDE: 0.2}


def test_a_resume_a_week_later_follows_at_once_and_replaces_steps(tmp_path):
    with Recorder(tmp_path) as rec:
        log_steps(rec, range(4))
    timeline = timeline_of(tmp_path)
    assert timeline.length == 39
    with Recorder(tmp_path) as rec:
        log_steps(rec, range(2, 5), delay=7 * 86400)
    timeline.refreshed()
    assert (timeline.attempt_starts, timeline.length) == ({1: 0, 2: 19}, 48)
    assert timeline.stretch_of(3) == (29, 39)
    assert timeline.times()[0].rows[0].calls == 5
    assert shares_at(timeline, 1) == {"generate": 4 / 9, "reward": 2 / 9, "train": 3 / 9}
    assert timeline.step_spans((0, 48), 100).start.tolist() == [0, 10, 19, 29, 39]


def test_phases_with_only_a_length_are_laid_out_in_order(tmp_path):
    row = "step:{} - timing_s/reshard:1 - timing_s/gen:4 - timing_s/update_actor:3 - "
    row += "timing_s/step:8 - critic/score/mean:0.5\n"
    log = tmp_path / "verl.log"
    log.write_text(row.format(1) + row.format(2))
    timeline = timeline_of(log)
    assert timeline.laid_out
    assert [span[1:] for span in drawn(timeline) if span[2] >= 8] == [
        ("gen", 8, 12, 1),
        ("reshard", 8, 9, 2),
        ("step", 8, 16, 0),
        ("update_actor", 12, 15, 1),
    ]
    eighths = {"reshard": 1, "gen": 3, "update_actor": 3, "step": 1}
    assert shares_at(timeline, 2) == {name: n / 8 for name, n in eighths.items()}
    log.write_text("".join(map(row.format, (1, 2, 3))))
    assert timeline.refreshed().length == 24


def test_a_growing_run_is_read_only_where_it_is_new(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 2000)
    with Recorder(tmp_path) as rec:
        timeline = timeline_of(tmp_path)
        for first in range(0, 100, 5):
            log_steps(rec, range(first, first + 5))
            timeline.refreshed()
    assert len(list(tmp_path.rglob("phases-*"))) > 5
    assert drawn(timeline.refreshed()) == drawn(timeline_of(tmp_path))
    assert timeline.times()[0].rows[0].calls == 100
    monkeypatch.delattr(Part, "read")
    timeline.refreshed()


def test_one_generation_for_several_steps_gives_a_level_share(tmp_path):
    with Recorder(tmp_path) as rec:
        for step in range(60):
            if step % 3 == 0:
                log_span(rec, step, "generate", 2 * step, 2 * step + 3)
            start = step // 3 * 6 + 3 + step % 3
            log_span(rec, step, "train", start, start + 1)
    figure = shares_figure("", timeline_of(tmp_path).shares("trainer"), None)
    assert set(figure.values.flat) == {0.5}
    assert (figure.x[0], figure.x[-1], figure.note) == (0, 59, "Each point covers 3 steps.")


def test_a_name_for_every_step_does_not_widen_the_shares_without_end(tmp_path):
    with Recorder(tmp_path) as rec:
        for step in range(100):
            log_span(rec, step, f"job {step}", step, step + 1)
    timeline = timeline_of(tmp_path)
    assert timeline.shares("trainer").seconds.shape == (100, 34)
    assert shares_at(timeline, 90) == {"other phases": 1}


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["a", "b", "c", "end", "end", "step", "look"]), max_size=40))
def test_shares_agree_with_a_plain_loop_however_often_the_run_is_read(actions):
    with tempfile.TemporaryDirectory() as folder, Recorder(folder) as rec:
        timeline = timeline_of(folder)
        open_phases, step, counted_to, last_end = [], 0, None, 0
        seconds = []
        for now, action in enumerate(["a", *actions, *["end"] * 41]):
            if action in ("a", "b", "c"):
                open_phases.append((action, now, step))
                counted_to = step
            elif action == "end" and open_phases:
                name, start, counted_to = open_phases.pop()
                parent = open_phases[-1][0] if open_phases else None
                log_span(rec, counted_to, name, start, now, parent, depth=len(open_phases))
                last_end = now
            elif action == "look":
                timeline.refreshed()
            step += action == "step"
            seconds.append((counted_to, open_phases[-1][0] if open_phases else None))
        steps, table, names = timeline.refreshed().shares("trainer")
    found = {
        (int(steps[row]), [None, *names][column]): table[row, column]
        for row, column in zip(*np.nonzero(table), strict=True)
    }
    assert found == Counter(seconds[:last_end])


@settings(max_examples=40)
@given(st.integers(0, 1000), st.integers(1, 20_000), st.integers(1, 50))
def test_thinning_is_bounded_and_keeps_every_span_that_fills_a_slice(seed, count, most):
    random = np.random.default_rng(seed)
    seconds = random.pareto(0.8, count) + 0.01
    end = np.cumsum(seconds)
    spans = Spans(end - seconds, end, np.arange(count), np.zeros(count, np.int32))
    strip = Strip()
    thirds = np.array_split(np.arange(count), min(3, count))
    for third in random.permutation(len(thirds)):
        strip.add(spans.take(thirds[third]))
    low, high = np.sort(random.uniform(0, end[-1], 2))
    inside = spans.take((spans.end >= low) & (spans.start <= high))
    kept, total = strip.within(low, high, most)
    assert total == inside.size
    assert kept.size <= most + 1
    visible = np.minimum(inside.end, high) - np.maximum(inside.start, low)
    wide = inside.step[visible > (high - low) / most]
    assert {*wide, inside.step[inside.seconds.argmax()]} <= set(kept.step) <= set(inside.step)
