"""How many bytes ``Run`` reads, by the kernel's count."""

from pathlib import Path

import numpy as np
import pytest

from torchrl_obs import Recorder, Run
from torchrl_obs.recording import journal

COUNTS = Path("/proc/self/io")
pytestmark = pytest.mark.skipif(not COUNTS.exists(), reason="Needs Linux's count of bytes read.")


def bytes_read(action):
    before = int(COUNTS.read_text().split()[1])
    action()
    return int(COUNTS.read_text().split()[1]) - before


def log(rec, steps):
    rng = np.random.default_rng(steps[0])  # Noise, which does not compress.
    for step in steps:
        rec.log_step(step, **{f"m{n}": value for n, value in enumerate(rng.random(20).tolist())})
        rec.log_samples(step, [{"reward_total": step, "completion_text": rng.bytes(200).hex()}])


def size_of(run_dir, stream):
    return sum(path.stat().st_size for path in run_dir.rglob(f"{stream}-*"))


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("long")
    with pytest.MonkeyPatch.context() as patch, Recorder(run_dir) as rec:
        patch.setattr(journal, "SEGMENT_BYTES", 1 << 19)
        log(rec, range(20_000))
        patch.setattr(journal, "SEGMENT_BYTES", 1)  # Seals the rest.
    run = Run(run_dir)
    assert len(run.metrics()) == len(run.samples()) == 20_000  # Imports count as reads too.
    return run_dir


@pytest.mark.parametrize(("stream", "column"), [("metrics", "m3"), ("samples", "reward_total")])
def test_only_the_columns_and_steps_asked_for_are_read(long_run, stream, column):
    def read(**query):
        return getattr(Run(long_run), stream)(**query)

    everything = bytes_read(read)
    assert everything > 0.9 * size_of(long_run, stream)
    assert bytes_read(lambda: read(columns=[column])) < everything / 5
    assert bytes_read(lambda: read(steps=(9000, 9009))) < everything / 5
    assert read(columns=[column], steps=(9000, 9009)) == read().select(["step", column])[9000:9010]


def test_status_and_sealed_metrics_that_were_read_before_cost_only_the_small_files(long_run):
    run = Run(long_run)
    run.metrics()
    assert bytes_read(run.metrics) < 50_000
    assert bytes_read(lambda: Run(long_run).status) < 50_000


@pytest.mark.parametrize("stream", ["metrics", "samples"])
def test_a_growing_journal_is_read_from_where_the_last_call_stopped(run_dir, stream):
    with Recorder(run_dir) as rec:
        read = getattr(Run(run_dir), stream)
        log(rec, range(5000))
        assert bytes_read(read) >= size_of(run_dir, stream) > 900_000
        log(rec, range(5000, 5010))
        assert bytes_read(read) < 50_000
        assert read()["step"].to_pylist() == list(range(5010))


def test_a_part_gives_the_same_rows_after_the_run_has_grown_and_been_sealed(run_dir, monkeypatch):
    with Recorder(run_dir) as rec:
        log(rec, range(3))
        run = Run(run_dir)
        (part,) = run.parts("samples")
        monkeypatch.setattr(journal, "SEGMENT_BYTES", 1)
        log(rec, range(3, 5))
    assert part.read() == run.samples(steps=(0, 2))
