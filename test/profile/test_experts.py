import json
import subprocess
import sys
from itertools import accumulate

import numpy as np
import pytest
import torch
from dump_files import group_list_path, profile, write_group_lists
from hypothesis import given
from hypothesis import strategies as st

from torchrl_obs.profile import ProfileError, read_experts
from torchrl_obs.profile.experts.layers import number_layers
from torchrl_obs.profile.experts.totals import running_totals

A, B, C = [5, 1, 2, 0], [2, 2, 3, 1], [0, 8, 0, 0]
FIELDS = ["role", "rank_id", "step", "stage", "expert_index", "load"]


def read(root, **options):
    return read_experts(root, workers=1, **options)


def loads(load):
    return [stage.loads.tolist() for band in load.bands.values() for stage in band]


def test_rows_agree_with_torch_load(tmp_path):
    rng = np.random.default_rng(0)
    for step, role, rank in [(2, "ref", 10), (10, "ref", 2), (2, "rollout", 0), (2, "ref", 9)]:
        vectors = rng.integers(0, 50, (12, 2, 4))
        write_group_lists(tmp_path, vectors, step=step, role=role, rank=rank)
    plain = []
    for path in tmp_path.rglob("*group_list.pt"):
        step, role, rank, _, name = path.relative_to(tmp_path).parts
        place = int(step[5:]), role, int(rank[4:]), int(name.split(".")[2])
        plain += [(*place, *pair) for pair in enumerate(torch.load(path).flatten().tolist())]
    expected = [(role, rank, step, *rest) for step, role, rank, *rest in sorted(plain)]

    table = read_experts(tmp_path, workers=2).table
    assert [tuple(row.values()) for row in table.select(FIELDS).to_pylist()] == expected
    assert table["load"].type == "double"
    assert json.loads(profile("experts", tmp_path, "--json").out) == table.to_pylist()


def test_places_come_from_whole_components_and_an_odd_name_is_stage_0(tmp_path):
    folder = tmp_path / "step_7/x/step_3/ref/my_step_4/rank5/rank6b/dump_tensor_data/deeper"
    folder.mkdir(parents=True)
    torch.save(torch.tensor(A), folder / "other.group_list.pt")
    torch.save(torch.tensor(B), tmp_path / "outside.group_list.pt")
    rows = read(tmp_path).table.select(FIELDS[:4]).to_pylist()
    assert rows == [{"role": "ref", "rank_id": 5, "step": 3, "stage": 0}] * 4


def test_filters(tmp_path):
    places = [(step, role, rank) for step in (1, 2) for role in ("a", "ab") for rank in range(4)]
    for step, role, rank in places:
        write_group_lists(tmp_path, [A], step=step, role=role, rank=rank)
    assert list(read(tmp_path, steps=2, ranks=[0, 3], roles="ab").bands) == [
        (2, "ab", 0),
        (2, "ab", 3),
    ]
    out = profile("experts", tmp_path, "--step", 1, "--rank", "0,2-3", "--role", "a", "--json").out
    kept = {(row["step"], row["role"], row["rank_id"]) for row in json.loads(out)}
    assert kept == {(1, "a", 0), (1, "a", 2), (1, "a", 3)}
    for option, cause in [("9", "passes the filters"), ("3-1", "takes numbers")]:
        status, _, err = profile("experts", tmp_path, "--rank", option)
        assert (status, cause in err) == (2, True)


def test_running_totals_become_counts_role_by_role(tmp_path):
    write_group_lists(tmp_path, [A, B, C], role="counts")
    write_group_lists(tmp_path, [list(accumulate(v)) for v in (A, B, C)], role="totals")
    load = read(tmp_path)
    assert loads(load) == [A, B, C] * 2
    assert "counts were read as token counts" in load.notes[0]
    assert "totals were read as running totals" in load.notes[1]
    assert load.notes[1].endswith("use --values counts.")
    assert load.notes[1] in profile("experts", tmp_path, "--json").err


@pytest.mark.parametrize(
    ("vectors", "expected"),
    [
        ([[1, 2, 3, 4, 5, 6, 7, 8], [9, 1, 1, 1, 1, 1, 1, 1]], [False, False]),
        ([[4] * 64, [7] * 64], [False, False]),  # A router that is forced to be even.
        ([[0, 0, 0, 0]], [False]),
        ([[3, 5]], [False]),
        ([[1, 2, 3, 4], [0, 1, 4, 5]], [False, False]),
        ([[10, 30, 60, 100]], [True]),
        ([[3, 8], [5, 8], [8, 8]], [True, True, True]),
        ([list(range(0, 90, 3)), [9, 1] * 15], [True, False]),  # Two interfaces in one role.
        ([list(range(30)), list(range(30))[::-1]], [False, False]),
    ],
)
def test_the_evidence_for_running_totals(vectors, expected):
    assert running_totals([np.array(vector, float) for vector in vectors])[0] == expected


def test_a_filter_does_not_change_how_values_are_read(tmp_path):
    write_group_lists(tmp_path, [[1, 2, 3, 9]], rank=0)
    write_group_lists(tmp_path, [A], rank=1)
    assert loads(read(tmp_path, ranks=0)) == [[1, 2, 3, 9]]


def test_an_option_overrides_the_decision(tmp_path):
    write_group_lists(tmp_path, [[1, 2, 3, 9]])
    assert loads(read(tmp_path, values="counts")) == [[1, 2, 3, 9]]
    write_group_lists(tmp_path, [A], rank=1)
    load = read(tmp_path, values="totals")
    assert loads(load) == [[1, 1, 1, 6]]
    assert "no running totals" in load.problems[0].message


@pytest.mark.parametrize(
    ("stages", "has_backward", "per_layer", "layers"),
    [
        ("aaabbbccc", False, 3, "000111222"),
        ("abc", False, 3, "012"),
        ("aaaaaabbbbbb", False, 3, "000000111111"),
        # Different layers with equal loads.
        ("aaaaaabbb", False, 3, "000111222"),
        ("aaabbbaaaccc", False, 3, "000111222333"),
        ("aaaaaaaaaaaa", False, 3, "000111222333"),
        ("aab", False, 1, "012"),
        ("abacabac", False, 3, "01230123"),
        # Loads that come again.
        ("aaabbbaaa", False, 3, "000111000"),
        ("aaabbbaaabbb", False, 3, "000111000111"),
        ("aaabbbbbbaaa", False, 3, "000111111000"),
        ("abcbade", False, 3, "0121034"),
        # The backward cut.
        ("aaabbbbbbaaa", True, 3, "000111"),
        ("aaabbbbbbaaacccddd", True, 3, "000111"),
        ("aaabbbbccc", True, 3, "000111"),
        ("aaabbbbbb", True, 3, "000111"),
        ("aabbbbaa", True, 2, "0011"),
        ("aabbbbaa", True, 3, "00111"),
        ("aaaabbbb", True, 3, "000"),
        ("aaaaaabbbbbb", True, 3, "000"),
        ("aaabbbccc", True, 3, "000111222"),
        ("aaaaaabbbbbbaaaaaaccc", True, 3, "000111222"),
    ],
)
def test_layers(stages, has_backward, per_layer, layers):
    assert "".join(map(str, number_layers(stages, has_backward, per_layer))) == layers


@given(st.data(), st.integers(1, 4), st.integers(1, 6), st.booleans())
def test_layers_with_loads_of_their_own_follow_the_plain_rule(data, size, count, has_backward):
    again = data.draw(st.lists(st.integers(0, count - 1), max_size=8))
    stages = [n for n in range(count) for _ in range(data.draw(st.integers(1, size)))]
    stages += [n for n in again for _ in range(data.draw(st.integers(1, size)))]
    if has_backward:
        too_long = (
            at for at in range(size, len(stages)) if len(set(stages[at - size : at + 1])) == 1
        )
        assert number_layers(stages, True, size) == stages[: next(too_long, None)]
    elif count - 1 not in again:  # Or it may be a last pair of layers with equal loads.
        assert number_layers(stages, False, size) == stages


@given(st.text("abc", min_size=1, max_size=30), st.booleans(), st.integers(1, 4))
def test_a_layer_has_one_load_and_layers_open_in_order(stages, has_backward, per_layer):
    layers = number_layers(stages, has_backward, per_layer)
    assert 0 < len(layers) <= len(stages)
    assert has_backward or len(layers) == len(stages)
    assert len(set(zip(layers, stages, strict=False))) == len(set(layers))
    assert list(dict.fromkeys(layers)) == list(range(max(layers) + 1))


def test_only_actor_update_has_its_backward_pass_cut(tmp_path):
    stages = [A] * 3 + [B] * 6 + [A] * 3
    for role in ("actor_update", "ref"):
        write_group_lists(tmp_path, stages, role=role)
    load = read(tmp_path)
    assert loads(load) == stages[:6] + stages
    assert "6 of its stages" in load.notes[-1]
    assert len(loads(read(tmp_path, roles="actor_update", gmm_per_layer=6))) == 12


def test_imbalance(tmp_path):
    write_group_lists(tmp_path, [A, C, [0, 0, 0, 0], [3, 1]])
    layers = read(tmp_path).layers.to_pydict()
    assert layers["imbalance"] == [2.5, 4, None, 1.5]
    assert layers["busiest_expert"][:2] == [0, 1]
    assert layers["idle_experts"] == [1, 3, 4, 0]
    assert "Expert 1 got 8 of 8 tokens, 4.00 times the mean." in profile("experts", tmp_path).out
    summary = json.loads(profile("experts", tmp_path, "--analysis").out)
    assert [layer["imbalance"] for layer in summary["layers"]] == layers["imbalance"]


def test_damaged_files_are_named_and_skipped(tmp_path):
    group_list_path(tmp_path, 1).write_bytes(b"PK\x03\x04")
    torch.save(torch.tensor([1, -1]), group_list_path(tmp_path, 2))
    torch.save(torch.tensor([1, np.nan]), group_list_path(tmp_path, 3))
    torch.save(torch.tensor(A), group_list_path(tmp_path, 4, rank=""))
    with pytest.raises(ProfileError, match="Nothing in"):
        read(tmp_path)
    assert profile("experts", tmp_path).status == 2
    write_group_lists(tmp_path, [A])
    status, out, err = profile("experts", tmp_path, "--json")
    assert (status, len(json.loads(out))) == (0, 4)
    assert all(f"npu_grouped_matmul.{stage}." in err for stage in (1, 2, 3, 4))


def test_torch_is_not_imported(tmp_path):
    write_group_lists(tmp_path, [A])
    script = (
        "import sys; sys.modules['torch'] = None; from torchrl_obs.profile import read_experts; "
        "print(read_experts(sys.argv[1]).balance[0].imbalance)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "2.5\n"
