"""Streaming a trace gives what reading it whole gives, or one clear error."""

import codecs
import gzip
import json
import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from trace_files import span, torch_trace

from torchrl_obs.profile import ProfileError, events, files, read_timeline
from torchrl_obs.profile.events import Trace, lines

# Text and nesting that look like the gap between two events, or like the start of all of them.
TEXTS = st.sampled_from(
    ["", "é", "},{", '"}, {"ph":', "]", "\\", '"traceEvents": [', "traceEvents"]
)
VALUES = st.recursive(
    TEXTS | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=12,
)
OBJECTS = st.lists(st.dictionaries(TEXTS, VALUES, max_size=3), max_size=12)


def read(path):
    trace = Trace(path)
    return [event for batch in trace.batches(dict) for event in batch], trace.header


@given(OBJECTS, OBJECTS, OBJECTS, st.integers(3, 200), st.sampled_from([None, 1]), st.booleans())
def test_any_block_size_gives_the_same(tmp_path_factory, before, inside, after, size, indent, bare):
    path = tmp_path_factory.getbasetemp() / "streamed.json"
    whole = inside if bare else {"before": before, "traceEvents": inside, "after": after}
    path.write_text(json.dumps(whole, indent=indent, ensure_ascii=False), "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK_BYTES", size)
        assert read(path) == (inside, {} if bare else {"before": before, "after": after})


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_cut_anywhere_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(files, "BLOCK_BYTES", 64)
    whole = pack(json.dumps({"a": 1, "traceEvents": [span("x", 1, 2)] * 3, "b": 2}).encode())
    for size in range(len(whole)):
        (path := tmp_path / "cut.json").write_bytes(whole[:size])
        with pytest.raises(ProfileError, match=r"cut short|empty|JSON"):
            read(path)


def test_gzip_is_told_by_content_and_a_byte_order_mark_is_dropped(tmp_path):
    text = codecs.BOM_UTF8 + b'{"traceEvents": [{"a": 1}]}\r\n'
    members = gzip.compress(text[:9]) + gzip.compress(text[9:])
    for name, content in [("plain.json.gz", text), ("packed.json", members)]:
        (tmp_path / name).write_bytes(content)
        assert read(tmp_path / name) == ([{"a": 1}], {})


def test_a_wrong_checksum_is_damage(tmp_path):
    packed = bytearray(gzip.compress(b"[{}]"))
    packed[-6] ^= 1
    (path := tmp_path / "t.json.gz").write_bytes(packed)
    with pytest.raises(ProfileError, match="gzip stream is damaged"):
        read(path)


def test_lines_may_span_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 5)
    (path := tmp_path / "t.jsonl").write_bytes(b'{"a": "long enough"}\r\n\r\n{}\n{"b": 2}')
    found = [row for batch in lines(path, dict) for row in batch]
    assert found == [{"a": "long enough"}, {}, {"b": 2}]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_trace_past_the_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(files, "BLOCK_BYTES", 1 << 12)
    monkeypatch.setattr(files, "_SIP_BYTES", 64)
    text = json.dumps([{"name": "x"}] * 100_000).encode()
    (path := tmp_path / "bomb.json").write_bytes(pack(text))
    monkeypatch.setattr(files, "MAX_BYTES", len(text))
    assert len(read(path)[0]) == 100_000

    monkeypatch.setattr(files, "MAX_BYTES", len(text) // 2)
    parsed = []
    with pytest.raises(ProfileError, match="which is the limit"):
        parsed.extend(event for batch in Trace(path).batches(dict) for event in batch)
    assert len(parsed) < 10_000


@pytest.mark.parametrize("start", [b"", b"{", b'{"traceEvents": [{"name": "'])
def test_endless_padding_is_refused(tmp_path, monkeypatch, start):
    monkeypatch.setattr(events, "MAX_EVENT_BYTES", 1 << 20)
    (path := tmp_path / "t.json.gz").write_bytes(gzip.compress(start + b" " * (4 << 20), 1))
    with pytest.raises(ProfileError, match="No event ends within 1 MiB"):
        read(path)


def test_memory_is_a_fraction_of_the_trace(tmp_path):
    padded = [span("aten::mm", ts, 1, shapes="x" * 1000) for ts in range(20_000)]
    torch_trace(tmp_path, padded)
    read_timeline(tmp_path)
    tracemalloc.start()
    read_timeline(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 1000 / 3


def test_links_are_followed_once_and_pipes_are_not_opened(tmp_path):
    torch_trace(tmp_path / "elsewhere", [span("a", 0, 1)])
    (root := tmp_path / "root").mkdir()
    (root / "actor").symlink_to(tmp_path / "elsewhere/actor")
    (root / "loop").symlink_to(root)
    (root / "._prof_rank-0_1.json.gz").write_bytes(b"what macOS adds to an archive")
    os.mkfifo(root / "pipe.json.gz")
    timeline = read_timeline(root, workers=1)
    assert timeline.table.num_rows == 1
    assert timeline.problems == [("pipe.json.gz", "It is not a regular file.")]
