import random

import pytest

from torchrl_obs import Recorder, Run
from torchrl_obs.recording import journal
from torchrl_obs.run.rollouts import blocks
from torchrl_obs.run.rollouts.column_cache import ColumnCache
from torchrl_obs.run.storage.parts import Part

COLUMNS = ["reward_total", "group_id"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 300)
    monkeypatch.setattr(blocks, "PARTS_PER_BLOCK", 3)


@pytest.mark.parametrize("seed", range(2))
def test_it_agrees_with_a_fresh_read_through_growth_sealing_and_restarts(run_dir, seed):
    rng, cache = random.Random(seed), None
    for start in (0, 10, 4):
        with Recorder(run_dir, start_step=start) as main, Recorder(run_dir, rank=1) as other:
            cache = cache or ColumnCache(Run(run_dir), "samples", COLUMNS)
            for step in range(start, start + 12):
                rows = [{"reward_total": rng.random(), "group_id": "g"}] * rng.randrange(5)
                rng.choice([main, other]).log_samples(step, rows)
                assert cache.table().sort_by("step") == Run(run_dir).samples(COLUMNS)


def test_it_reads_only_what_is_new(run_dir, monkeypatch):
    with Recorder(run_dir) as rec:
        for step in range(100):
            rec.log_samples(step, [{"reward_total": 1.0}])
    cache = ColumnCache(Run(run_dir), "samples", COLUMNS)
    first = cache.table()
    assert cache.table() is first
    with Recorder(run_dir, join=True) as rec:
        rec.log_samples(100, [{"reward_total": 2.0}])
        steps_read, read = [], Part.read

        def noting(part, columns):
            steps_read.extend(read(part, [])["step"].to_pylist())
            return read(part, columns)

        monkeypatch.setattr(Part, "read", noting)
        assert len(cache.table()) == 101
        assert cache.table() is cache.table()
    assert steps_read == [100]


def test_a_foreign_log_is_read_again_when_it_changes(tmp_path):
    log, line = tmp_path / "rollouts.jsonl", '{"step": 1, "completion": "a", "reward": 0.5}\n'
    log.write_text(line)
    cache = ColumnCache(Run(log), "samples", COLUMNS)
    assert cache.table() is cache.table()
    log.write_text(line * 2)
    assert cache.table()["reward_total"].to_pylist() == [0.5, 0.5]
