import argparse
import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

from torchrl_obs.config import REDACTED, plain_config, without_secrets


@pytest.mark.parametrize(
    "name",
    [
        "token",
        "HF_TOKEN",
        "hubToken",
        "api_key",
        "apiKey",
        "WANDB_API_KEY",
        "db.password",
        "auth",
        "db_pass",
        "session_token",
        "api_tokens",
        "AWS_SECRET_ACCESS_KEY",
        "client_secret",
    ],
)
def test_secrets_are_removed_by_name(name):
    assert plain_config({"a": [{name: "hunter2"}]}) == {"a": [{name: REDACTED}]}


@pytest.mark.parametrize(
    "name",
    [
        "max_new_tokens",
        "pad_token",
        "eos_token_id",
        "tokenizer",
        "reward_key",
        "author",
        "max_token",
        "num_token",
        "first_pass",
        "norm_by_token",
        "forward_pass",
        "pass_at_k",
        "max_tokens",
    ],
)
def test_settings_that_look_like_secrets_are_kept(name):
    assert plain_config({name: "x"}) == {name: "x"}


def test_a_key_is_told_from_a_folder_that_starts_like_one():
    path = "/runs/sk-learn-baseline-second-try/ckpt-5"
    assert without_secrets(f"{path} sk-proj-a_B-{'x1' * 24}") == f"{path} {REDACTED}"


@pytest.mark.parametrize(
    "text",
    [
        "https://me:hunter2@host/path",
        "https://host/path?a=1&access_token=hunter2",
        "train --api-key=hunter2 --lr=1",
        "train --api-key hunter2",
        "https://hooks.slack.com/services/hunter2",
        "Bearer hunter2",
        "postgres://me:a/hunter2@host/db",
        "https://host/blob?se=1&sig=hunter2",
        "docker run --env HF_TOKEN=hunter2",
        "--env=lr=1,HF_TOKEN=hunter2",
        "login(password='my hunter2')",
        "api_key = 'hunter2'",
        "bad config {'lr': 1, 'api_key': 'hunter2'}",
        '{"token":"hunter2"}',
        "Authorization: Basic hunter2",
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
        "hf_hunter2" + "a" * 27,
    ],
)
def test_secrets_are_removed_from_text(text):
    cleaned = plain_config({"setting": text})["setting"]
    assert "hunter2" not in cleaned
    assert REDACTED in cleaned


@pytest.mark.parametrize(
    "text",
    [
        "train --max-token 5 --first-pass 1 num_token=3 norm_by_token=true --use-token --lr 1",
        "http://host:8080/users/@me",
        "SyntaxError: unexpected token: }",
        "KeyError: missing key: 'reward'",
    ],
)
def test_ordinary_text_is_kept(text):
    assert without_secrets(text) == text


def test_a_value_can_show_that_a_token_is_a_setting():
    config = {"tool_token": "<|tool|>", "blank_token": 7, "use_auth_token": True, "hf_token": None}
    assert plain_config(config) == config
    assert plain_config({"password": 1234}) == {"password": REDACTED}


def test_secrets_are_removed_from_a_list_of_arguments():
    cleaned = plain_config({"argv": ["--token", "hunter2", "--use-token", "--lr", "1"]})
    assert cleaned == {"argv": ["--token", REDACTED, "--use-token", "--lr", "1"]}


def test_secrets_are_removed_from_keys():
    assert plain_config({"s3://me:hunter2@data": 1}) == {f"s3://{REDACTED}@data": 1}


LONG_STRINGS = """
from torchrl_obs.config import plain_config
units = ["a", "A", "aA", "a_", "-", " ", "a=", "--a ", "://", "://a:", "a:", "a: ", "sk-", "<"]
for unit in [*units, "token=", "token='", "'token': ", "hf_"]:
    text = unit * (300_000 // len(unit))
    plain_config({text: text, "token": text, "list": ["--a" + text, "x://" + text]})
"""


def test_long_strings_take_linear_time():
    # Seconds if it is linear. One quadratic pattern would take some 10**10 steps a string.
    subprocess.run([sys.executable, "-c", LONG_STRINGS], check=True, timeout=200)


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


def test_64_levels_are_kept_and_65_refused():
    config = 1
    for _ in range(64):
        config = {"a": config}
    assert plain_config(config) == config
    with pytest.raises(ValueError, match="64 levels"):
        plain_config({"a": config})


def test_a_config_that_holds_itself_is_refused():
    config = {}
    config["again"] = config
    with pytest.raises(ValueError, match="64 levels"):
        plain_config(config)


@pytest.mark.parametrize(
    "config",
    [
        *({name: "hunter2"} for name in ("HF_TOKEN_WRITE", "api_key_prod", "secret_key_base")),
        *(
            {name: "hunter2"}
            for name in ("gemini_key", "github_pat", "jwt", "auth_header", "db_pw")
        ),
        {"env": [{"name": "WANDB_API_KEY", "value": "hunter2"}]},
        {"headers": [["Authorization", "hunter2"]]},
        {"command": "curl -u me:hunter2 -H 'X: bearer hunter2'"},
    ],
)
def test_secrets_in_other_common_forms(config):
    assert "hunter2" not in str(plain_config(config))


def test_where_a_secret_is_kept_is_no_secret():
    config = {"api_key_file": "~/.key", "tool_call_token": "TOOL", "names": ["token", "text"]}
    assert plain_config(config) == config
