import sys
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchrl_obs.montage.selection import find_checkpoints, select


@pytest.mark.parametrize(
    ("available", "wanted", "schedule", "base", "indices"),
    [
        (20, 8, "linear", 2, [0, 3, 5, 8, 11, 14, 16, 19]),
        (6, 3, "linear", 2, [0, 2, 5]),
        (100, 5, "exponential", 2, [0, 19, 41, 67, 99]),
        (50, 10, "exponential", 3, [0, 3, 7, 11, 15, 21, 26, 33, 41, 49]),
        (10, 6, "exponential", 100, [0, 1, 2, 3, 4, 9]),
        (4, 9, "exponential", 2, [0, 1, 2, 3]),
        (7, 1, "linear", 2, [6]),
        (1, 5, "exponential", 2, [0]),
        (8, 3, "linear", 2, [0, 4, 7]),
        (11, 3, "exponential", 9, [0, 2, 10]),
        (20, 8, "exponential", 1 + 2**-52, [0, 3, 5, 8, 11, 14, 16, 19]),
        (8, 3, "exponential", 1 + 1e-10, [0, 3, 7]),
        (20, 4, "exponential", sys.float_info.max, [0, 1, 2, 19]),
    ],
)
def test_selection_table(available, wanted, schedule, base, indices):
    assert select(available, wanted, schedule, base) == indices


@given(st.integers(2, 400), st.integers(2, 30), st.sampled_from([None, 1.001, 2, 4, 9, 1e6]))
def test_selection_matches_the_rule_in_decimals(available, wanted, base):
    last, count, expected = available - 1, min(wanted, available), []
    for i in range(count):
        t = Decimal(i) / (count - 1)
        v = last * t if base is None else last * (Decimal(base) ** t - 1) / (Decimal(base) - 1)
        lowest = expected[-1] + 1 if expected else 0
        expected.append(min(max(round(round(v, 15)), lowest), last - (count - 1 - i)))
    chosen = select(available, wanted, "exponential" if base else "linear", base)
    assert chosen == expected == sorted(set(chosen))
    assert (chosen[0], chosen[-1], len(chosen)) == (0, last, count)


def test_checkpoints_are_numbered_folders_in_numeric_order(tmp_path):
    for name in ("10", "9", "000100", "tmp", "7.bak", "\u0663"):
        (tmp_path / f"checkpoint_{name}").mkdir()
    (tmp_path / "checkpoint_5").touch()
    (tmp_path / "previews").mkdir()
    warnings = []
    found = find_checkpoints(tmp_path, warnings.append)
    assert [path.name for path in found] == ["checkpoint_9", "checkpoint_10", "checkpoint_000100"]
    assert len(warnings) == 3
    assert "checkpoint_tmp" in warnings[1]
