import io
from pathlib import Path

import numpy as np
import pytest
from browsing import HOSTILE, figure_slot, shown
from dump_files import group_list_path, memory_csv, profile, write_ascend, write_group_lists
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from torchrl_obs.profile import ExpertLoad, Place, read_experts, read_memory
from torchrl_obs.profile.experts.load import Stage
from torchrl_obs.web.figures import Bars, Curve, Heatmap, Lanes, Lines, Mark
from torchrl_obs.web.figures.png import PALETTE, to_png
from torchrl_obs.web.profile import experts
from torchrl_obs.web.profile.memory import steps_of

ROLE = HOSTILE.replace("/", "")
BLOCKS = [("mm", 8, 10, 50), ("add", 2, 20, 30)]


@pytest.fixture
def dumps(tmp_path):
    root = tmp_path / "dumps"
    write_group_lists(root, [[5, 1, 2], [5, 1, 2], [4, 3]], role=ROLE)
    group_list_path(root, 9).write_text("damaged")
    write_ascend(root, memory_csv(BLOCKS), [("mm", 5, 10, f"{HOSTILE};\r\nmain.py(1): f")], ROLE)
    write_ascend(root, memory_csv(BLOCKS, before=10), rank=1)
    write_ascend(root, "damaged", rank=2)
    return root


def open_page(page, command, root):
    profile(command, root, "-o", path := root.with_suffix(".html"))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(path.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def first_figure(page, title):
    key = page.locator(f'[data-figure^="{title}"]').first.get_attribute("data-figure")
    return shown(figure_slot(page, key))


def test_the_page_of_experts(page, dumps):
    open_page(page, "experts", dumps)
    heatmap = first_figure(page, "Tokens")
    assert heatmap["rows"] == ["layer 0", "layer 0", "layer 1"]
    assert heatmap["bands"] == [[0, "step 1, rank 0"]]
    values = np.array(heatmap["values"], float)
    np.testing.assert_equal(values.reshape(3, 3), [[5, 1, 2], [5, 1, 2], [4, 3, np.nan]])
    assert "npu_grouped_matmul.9." in page.inner_text("#skipped")
    assert "1.88" in page.inner_text("#worst")


def test_the_page_of_memory(page, dumps):
    open_page(page, "memory", dumps)
    allocated, reserved = first_figure(page, "Over time")["curves"]
    assert (max(allocated["y"]), max(reserved["y"])) == (1010 << 20, 4096 << 20)
    page.locator(".holders summary").first.click()
    assert "<img src=x onerror=alert(1)>" in page.inner_text(".holders pre")
    assert "from before the capture" in page.inner_text(".holders")
    assert "host2_" in page.inner_text("#skipped")


def test_the_page_of_check(page, dumps):
    open_page(page, "check", dumps)
    assert page.locator("#problems tbody tr").count() == 2


@pytest.mark.parametrize("command", ["experts", "memory", "check"])
def test_pictures(dumps, command):
    path = dumps.with_suffix(".png")
    assert profile(command, dumps, "-o", path).status == (command == "check")
    with Image.open(path) as image:
        assert len(image.getcolors(1 << 24)) > 100


def test_a_large_dump_has_a_bounded_page_that_keeps_the_worst():
    rng = np.random.default_rng(0)
    bands = {
        Place(1, "ref", rank): [Stage(n, n, rng.integers(50, 99, 256) * 1.0) for n in range(40)]
        for rank in range(200)
    }
    bands[1, "ref", 177][30].loads[9] = 5000
    load = ExpertLoad(Path("dumps"), bands, [], [])
    heatmap = experts._heatmap(load, "ref")
    assert heatmap.values.size <= experts.MAX_CELLS
    assert (heatmap.values.max(), "of 8,000 rows" in heatmap.note) == (5000, True)
    experts.write_html(load, file := io.BytesIO())
    assert file.tell() < 4e6


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 99)), min_size=1), st.integers(1, 5))
def test_thinning_keeps_the_peak_and_holds_no_stale_total(events, buckets):
    gaps, total = np.array(events).T
    time = gaps.cumsum()
    curve = steps_of("", time, total, buckets)
    assert len(curve.x) <= 3 * buckets + 1
    assert (curve.y.max(), curve.y.min(), curve.y[-1]) == (total.max(), total.min(), total[-1])
    for at in np.flatnonzero(np.diff(time) > time[-1] / buckets):
        assert curve.y[np.searchsorted(curve.x, time[at], "right") - 1] == total[at]


def test_a_picture_of_each_kind_takes_any_text_and_1024_lanes():
    text, places = rf"$\frac{{$ 漢 {HOSTILE}", np.arange(1024)
    spans = {"lane": places, "name": places % 2, "depth": 0 * places}
    spans |= {"start": places / 9e3, "end": 1 + places / 9e3}
    figures = [
        Lanes(title=text, lanes=[text] * 1024, names=[text, "_b"], **spans),
        Bars(title=text, unit=text, labels=[text], names=[text, "b"], values=np.zeros((2, 1))),
        Lines(title="", unit="B", curves=[Curve(text, *np.ones((2, 1)))], marks=[Mark(1, text)]),
        Heatmap(title="", values=np.full((1, 1), np.nan), x_span=(0, 1), rows=[text]),
        Lines(title=text, note=text, empty=text, curves=[]),
    ]
    with Image.open(io.BytesIO(to_png(figures, text, [text] * 99))) as image:
        assert image.height < 4000
        counts = {"#{:02x}{:02x}{:02x}".format(*c): n for n, c in image.getcolors(1 << 24)}
    assert min(counts[PALETTE[0]], counts[PALETTE[1]]) > 10_000


def test_a_folder_whose_name_is_not_utf_8(tmp_path):
    write_group_lists(tmp_path, [[2, 1]])
    (tmp_path / "step_1/ref").rename(tmp_path / "step_1/r\udcff")
    write_ascend(tmp_path, memory_csv(BLOCKS), role="r\udcff")
    load, memory = read_experts(tmp_path), read_memory(tmp_path)
    for table in (load.table, load.layers, memory.table, memory.peaks, memory.over_time):
        assert table["role"][0].as_py() == r"r\udcff"
