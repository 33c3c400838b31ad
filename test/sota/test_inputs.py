"""Prompt files as people save them, and one clear line for each mistake."""

import sys
from pathlib import Path

import pytest
from post_training.prompts import read_prompts

REWARD = "def reward(response, example):\n    return {}\n"


def test_bom_crlf_and_blank_lines():
    text = '\ufeff{"prompt": "caf\xe9\u2028?", "n": 1}\r\n\r\n  \r\n{"prompt": "two"}'
    Path("prompts.jsonl").write_bytes(text.encode())
    prompts = read_prompts(Path("prompts.jsonl"))
    assert [p.example for p in prompts] == [{"prompt": "caf\xe9\u2028?", "n": 1}, {"prompt": "two"}]
    assert prompts[1].source == "prompts.jsonl, line 4"


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("p.jsonl", b'{"prompt": "a"}\n\n{"prompt": \n', "p.jsonl, line 3: not one JSON object"),
        ("p.jsonl", b'{"question": "a"}', 'line 1: expected an object with a "prompt" field'),
        ("p.jsonl", b'{"prompt": " "}', '"prompt" must be text'),
        ("p.jsonl", b'{"prompt": [{"role": "user"}]}', '"role" and "content"'),
        ("p.jsonl", b'{"prompt": [{"role": "assistant", "content": "a"}]}', "ends with the assis"),
        ("p.jsonl", b'{"prompt": [{"role": "User", "content": "a"}]}', "the role 'User' is not"),
        ("p.txt", "a".encode("utf-16"), "save it as UTF-8"),
        ("p.txt", b"\n\n", "holds no prompts"),
        ("p.csv", b"prompt\na\n", "JSON Lines (.jsonl) or text (.txt)"),
        ("p.txt", b"say a", "needs a reward function"),
    ],
)
def test_bad_prompt_file(name, content, expected, refusal):
    Path(name).write_bytes(content)
    # The missing model shows that the file is checked first.
    assert expected in refusal(f"task.prompts={name}", "model.name=./missing")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def reward(:\n", "SyntaxError"),
        ("import not_installed\n", "No module named 'not_installed'"),
        ("def other(response, example): ...\n", "no function named reward"),
        ("def reward(response): ...\n", "must be a function of (response, example)"),
        (REWARD.format("'good'"), "returned 'good', not a number"),
        (REWARD.format("example['typo']"), "raised KeyError('typo') ("),
        (REWARD.format("1 / 0"), "score.py, line 2)"),
    ],
)
def test_bad_reward_function(source, expected, refusal):
    Path("score.py").write_text(source)
    assert expected in refusal("task.reward=score.py:reward")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        (
            "logger.backend=[csv,tensorbored]",
            "takes tensorboard, wandb, csv or a list, not tensorb",
        ),
        ("rollout.group_size=1", "rollout.group_size must be a whole number, 2 or more, not 1"),
        ("rollout.temperature=0", "rollout.temperature must be a number above 0"),
        ("train.lr=fast", "train.lr must be a number"),
        ("profile.steps=3", "profile.steps must be a list of steps, such as [3,4], not 3"),
        ("profile.steps=[3,-4]", "profile.steps must be a list of steps"),
        ("profile.memory=true", "profile.memory needs profile.steps"),
        ("device=abacus", "device=abacus is not available"),
        ("task.prompts=missing.txt", "missing.txt: No such file"),
        ("task.reward=score.py", "must be file.py:name or module:name"),
        ("model.name=./missing/model/", "cannot load the model"),
        ("resume=true", "holds no checkpoint"),
        ("resume=nowhere", "is not a checkpoint"),
    ],
)
def test_bad_option(override, expected, refusal):
    assert expected in refusal(override)
    assert not Path("runs").exists()


def test_missing_extra(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "pip install '.[wandb]'" in refusal("logger.backend=wandb")


def test_prompt_too_long_for_the_model(refusal, own_task):
    with Path("prompts.jsonl").open("a") as file:
        file.write('{"prompt": "%s"}\n' % ("please " * 30))
    assert "line 4: 32 tokens and rollout.max_new_tokens=5 do not fit" in refusal(*own_task)


def test_model_without_a_chat_template(refusal, awkward_model):
    Path(awkward_model, "chat_template.jinja").unlink()
    assert "has no chat template" in refusal(f"model.name={awkward_model}")


def test_an_existing_run_is_protected(train, refusal):
    Path("run").mkdir()
    train("grpo", "run_dir=run", "train.rounds=1")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    assert "continue it with resume=true, or choose another" in refusal("run_dir=run")
    assert "raise train.rounds" in refusal("run_dir=run", "resume=true")
    assert "seed cannot change on resume" in refusal("run_dir=run", "resume=true", "seed=1")
    assert "is from grpo" in refusal("run_dir=run", "resume=true", recipe="ei")
    assert {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()} == before


def test_a_run_that_saved_nothing_is_protected_too(refusal):
    Path("score.py").write_text(REWARD.format("1 / 0"))
    refusal("run_dir=run", "task.reward=score.py:reward")
    assert "already holds a run: delete it" in refusal("run_dir=run")
