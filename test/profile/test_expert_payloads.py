import contextlib
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_obs.profile import ProfileError
from torchrl_obs.profile.experts.payload import MAX_FILE_BYTES, read_payload

COUNTS = [3, 0, 100, 7, 1, 12]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "group_list.pt"


def rewrite(path, **changes):
    """Passes members of a saved archive through a function each."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, changes.get(name.partition("/")[2], bytes)(data))


def save_npy(array, path):
    with path.open("wb") as file:
        np.save(file, array)


def refusal(path):
    with pytest.raises(ProfileError) as caught:
        read_payload(path)
    return str(caught.value)


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64", "float32"]
)
def test_tensors_of_each_type(path, dtype):
    torch.save(torch.tensor(COUNTS).to(getattr(torch, dtype)), path)
    assert read_payload(path).tolist() == COUNTS


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t[5:],
        lambda t: t[2::3],
        lambda t: t.view(4, 6).T,
        lambda t: t.view(2, 3, 4)[1, :, 1::2],
        lambda t: t[3:5].expand(3, 2),
        lambda t: t[23],
    ],
)
def test_views_of_a_storage(path, view):
    torch.save(tensor := view(torch.arange(24)), path)
    assert read_payload(path).tolist() == tensor.flatten().tolist()


@pytest.mark.parametrize("device", ["cuda:3", "npu:0"])
def test_a_tensor_saved_from_a_device(path, monkeypatch, device):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: device)
    torch.save(torch.tensor(COUNTS), path)
    assert device.encode() in path.read_bytes()
    assert read_payload(path).tolist() == COUNTS


def test_a_tensor_saved_from_a_device_without_storage(path):
    class OnDevice:
        def __reduce__(self):
            rebuild = torch._utils._rebuild_device_tensor_from_cpu_tensor
            return rebuild, (torch.tensor(COUNTS), torch.int64, "xla:0", False)

    torch.save(OnDevice(), path)
    assert read_payload(path).tolist() == COUNTS


def test_a_tensor_from_a_big_endian_host(path):
    torch.save(torch.tensor(COUNTS), path)
    swapped = np.array(COUNTS, ">i8").tobytes()
    rewrite(path, **{"byteorder": lambda _: b"big", "data/0": lambda _: swapped})
    assert read_payload(path).tolist() == COUNTS


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        save_npy,
        lambda array, path: path.write_bytes(pickle.dumps(array, 4)),
        lambda array, path: path.write_bytes(pickle.dumps(array, 5)),
    ],
)
@pytest.mark.parametrize(
    "array", [np.array(COUNTS), np.array(COUNTS, ">i4"), np.array(COUNTS, "u2").reshape(2, 3).T]
)
def test_numpy_payloads(path, save, array):
    save(array, path)
    assert read_payload(path).tolist() == array.flatten().tolist()


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda value, path: path.write_bytes(pickle.dumps(value)),
        lambda value, path: save_npy(np.array([value]), path),
        lambda value, path: torch.save(np.array([value]), path),
    ],
)
def test_no_file_runs_code(path, save):
    class Acts:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("made")),)

    save(Acts(), path)
    assert "mkdir" in (message := refusal(path)) or "type object" in message
    assert not path.with_name("made").exists()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"group_list": torch.ones(2)}, "more than one tensor"),
        ([1, 2], "no tensor or array"),
        (torch.ones(2, dtype=torch.bool), "torch.BoolStorage"),
        (np.array(["a"]), "no counts"),
        (torch.zeros(0, dtype=torch.int64), "0 values"),
        (torch.zeros(1).expand(10**6, 10**6), "1,000,000,000,000 values"),
    ],
)
def test_what_is_no_list_of_counts_is_refused(path, value, cause):
    torch.save(value, path)
    assert cause in refusal(path)


def test_limits_and_damage(path):
    torch.save(torch.tensor(COUNTS), path)
    whole = path.read_bytes()
    rewrite(path, **{"data/0": lambda data: data[:-8]})
    assert "reaches outside" in refusal(path)
    path.write_bytes(whole.replace(np.int64(100).tobytes(), np.int64(101).tobytes()))
    assert "checksum" in refusal(path)
    path.write_bytes(whole[:-200])
    assert "cut short" in refusal(path)
    path.write_bytes(b"\x80\x02Nr\xff\xff\xff\x7f.")  # A memo index that would take 32 GB.
    assert "Nothing in it was run" in refusal(path)
    os.truncate(path, MAX_FILE_BYTES + 1)
    assert "limit" in refusal(path)
    os.truncate(path, 0)
    assert "empty" in refusal(path)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("payload") / "group_list.pt"
    torch.save(torch.tensor(COUNTS), path)
    return path, path.read_bytes()


@settings(max_examples=200)
@given(st.data())
def test_a_damaged_byte_gives_the_same_counts_or_a_refusal(saved, data):
    path, whole = saved
    at, byte = (
        data.draw(st.integers(0, len(whole) - 1)),
        data.draw(st.binary(min_size=1, max_size=1)),
    )
    path.write_bytes(whole[:at] + byte + whole[at + 1 :])
    with contextlib.suppress(ProfileError):
        assert read_payload(path).tolist() == COUNTS
