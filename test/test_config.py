import argparse
import dataclasses
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

from torchrl_obs.config import REDACTED, plain_config


@pytest.mark.parametrize(
    "name",
    ["token", "HF_TOKEN", "hubToken", "api_key", "apiKey", "WANDB_API_KEY", "db.password", "auth"],
)
def test_secrets_are_removed_by_name(name):
    assert plain_config({"a": [{name: "hunter2"}]}) == {"a": [{name: REDACTED}]}


@pytest.mark.parametrize(
    "name", ["max_new_tokens", "pad_token", "eos_token_id", "tokenizer", "reward_key", "author"]
)
def test_settings_that_look_like_secrets_are_kept(name):
    assert plain_config({name: "x"}) == {name: "x"}


@pytest.mark.parametrize(
    "text",
    [
        "https://me:hunter2@host/path",
        "https://host/path?a=1&access_token=hunter2",
        "train --api-key=hunter2 --lr=1",
        "train --api-key hunter2",
        "https://hooks.slack.com/services/hunter2",
        "Bearer hunter2",
        "hf_hunter2" + "a" * 27,
    ],
)
def test_secrets_are_removed_from_text(text):
    cleaned = plain_config({"setting": text})["setting"]
    assert "hunter2" not in cleaned
    assert REDACTED in cleaned


def test_secrets_are_removed_from_a_list_of_arguments():
    cleaned = plain_config({"argv": ["--token", "hunter2", "--lr", "1"]})
    assert cleaned == {"argv": ["--token", REDACTED, "--lr", "1"]}


@dataclasses.dataclass
class Settings:
    lr: float
    path: Path


@pytest.mark.parametrize(
    "config",
    [
        Settings(np.float32(0.5), Path("runs")),
        argparse.Namespace(lr=0.5, path="runs"),
        OmegaConf.create({"lr": 0.5, "path": "${oc.decode:runs}"}),
    ],
)
def test_kinds_of_config(config):
    assert plain_config(config) == {"lr": 0.5, "path": "runs"}


def test_hydra_values_that_cannot_be_resolved_are_no_error():
    config = OmegaConf.create({"a": "???", "b": "${oc.env:NO_SUCH_VARIABLE}", "c": ["${nope}"]})
    assert set(plain_config(config)) == {"a", "b", "c"}


def test_a_config_that_holds_itself_is_refused():
    config = {}
    config["again"] = config
    with pytest.raises(ValueError, match="64 levels"):
        plain_config(config)
